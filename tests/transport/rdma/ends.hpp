// Both ends of an RDMA link in one process.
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
    explicit End(Settings chosen) : settings(std::move(chosen)) {}

    Settings settings;
    Log log{LogLevel::warn, 0};
    std::unique_ptr<Transport> transport = open_rdma({settings, log});
    std::unique_ptr<Link> link;

    Link* operator->() const { return link.get(); }
};

struct Ends {
    explicit Ends(const Settings& first = {}, const Settings& second = {}) : a(first), b(second) {
        const auto one = a.transport->prepare({1, true, 0});
        const auto other = b.transport->prepare({0, false, 0});
        one->connect(other->address());
        other->connect(one->address());
        until([&] {
            if (!a.link) a.link = one->prove();
            if (!b.link) b.link = other->prove();
            return a.link && b.link;
        });
    }

    End a;
    End b;
};

}  // namespace comm::test
