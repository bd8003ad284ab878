// Both ends of an RDMA connection in one process.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <thread>

#include "lib/transport/rdma/rdma.hpp"

namespace comm::test {

inline void until(const std::function<bool()>& done) {
    const Time deadline = Clock::now() + std::chrono::seconds(60);
    while (!done()) {
        if (Clock::now() > deadline) FAIL("nothing moved for a minute");
        std::this_thread::yield();
    }
}

struct End {
    explicit End(Settings chosen, int number = 0) : settings(std::move(chosen)), rank(number) {}

    Settings settings;
    int rank;
    Log log{LogLevel::warn, rank};
    std::unique_ptr<Transport> transport = open_rdma({.settings = settings, .log = log, .rank = rank});
    std::unique_ptr<Link> link;

    Link* operator->() const { return link.get(); }
};

struct Ends {
    explicit Ends(const Settings& first = {}, const Settings& second = {}) : a(first, 0), b(second, 1) {
        std::tie(a.link, b.link) = open_channel();
    }

    // Stands in for the control connection.
    void pass_messages() const {
        for (const auto& [member, bytes] : a.transport->take_messages()) b.transport->on_message(0, bytes);
        for (const auto& [member, bytes] : b.transport->take_messages()) a.transport->on_message(1, bytes);
    }

    std::pair<std::unique_ptr<Link>, std::unique_ptr<Link>> open_channel(Waker* of_b = nullptr) {
        const auto one = a.transport->prepare({1, true, ++keys});
        const auto other = b.transport->prepare({0, false, keys, of_b});
        std::pair<std::unique_ptr<Link>, std::unique_ptr<Link>> links;
        until([&] {
            pass_messages();
            if (!links.first) links.first = one->prove();
            if (!links.second) links.second = other->prove();
            return links.first && links.second;
        });
        return links;
    }

    uint64_t keys = 0;
    End a;
    End b;
};

}  // namespace comm::test
