#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <iostream>

#include "listener.hpp"

namespace {

// Names each case that skips itself, for `tools/dev test` to count. Its doctest::description is the reason.
struct SkipListener : Listener {
    using Listener::Listener;

    void test_case_skipped(const doctest::TestCaseData& test) override {
        if (!test.m_skip) return;  // only left out by a filter
        std::cout << "skipped: \"" << test.m_name << "\": ";
        if (test.m_description != nullptr) {
            std::cout << test.m_description << '\n';
        } else {
            std::cout << "this machine lacks what " << test.m_file << ':' << test.m_line << " asks for\n";
        }
        // Or each forked rank would print it again.
        std::cout.flush();
    }
};
REGISTER_LISTENER("skips", 0, SkipListener);

}  // namespace
