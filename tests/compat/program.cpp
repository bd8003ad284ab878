// A user of the C++ header, of which the releases have no example. It may use only what the oldest release has.
#include <comm/comm.hpp>
#include <cstdio>
#include <future>
#include <vector>

int main() try {
    comm::Config config;
    config.timeout = "60s";
    auto world = comm::Communicator::init(config);
    auto reversed = world.split(0, -world.rank());

    comm::Buffer<int> values(100'000);
    for (int& value : values) value = world.rank() + 1;
    std::promise<bool> succeeded;
    const comm::Request request = comm::start([&] { world.allreduce(values); });
    request.on_done([&](const std::exception_ptr& failure) { succeeded.set_value(!failure); });
    request.wait();

    const std::vector<int> mine{world.rank()};
    std::vector<int> ranks(static_cast<size_t>(world.size()));
    reversed.allgather(mine, ranks);

    bool refused = false;
    try {
        world.broadcast(values, world.size());
    } catch (const comm::Error& error) {
        refused = error.status() == COMM_ERR_ARGUMENT;
    }

    const int peer = (world.rank() + 1) % world.size();
    const bool well = succeeded.get_future().get() && refused && world.counters(peer).bytes_sent > 0;
    std::printf("sum %d, first %d, by %s: %s\n", values[values.size() - 1], ranks[0], world.transport(peer).c_str(),
                well ? "well" : "badly");
    reversed.destroy();
    world.destroy();
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
