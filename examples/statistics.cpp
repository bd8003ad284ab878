// Summarises samples that are spread unevenly over the ranks: mpirun -np 4 ./statistics
#include <algorithm>
#include <comm/comm.hpp>
#include <iostream>
#include <numeric>
#include <vector>

namespace {

struct Summary {
    double least;
    double greatest;
    std::size_t samples;
};

Summary join(const Summary& a, const Summary& b) {
    return {std::min(a.least, b.least), std::max(a.greatest, b.greatest), a.samples + b.samples};
}

}  // namespace

int main() try {
    auto world = comm::Communicator::init();

    // Each rank numbers its samples from where the ranks before it stopped.
    const int count = 2 + world.rank();
    int before = 0;
    world.exscan(count, before);
    std::vector<double> samples(static_cast<std::size_t>(count));
    std::iota(samples.begin(), samples.end(), before + 1);

    Summary summary{samples.front(), samples.back(), samples.size()};
    world.allreduce(summary, comm::commutative(join));
    comm::Indexed<double> largest{samples.back(), world.rank()};
    world.allreduce(largest, COMM_MAXLOC);

    if (world.rank() == 0) {
        std::cout << summary.samples << " samples from " << summary.least << " to " << summary.greatest
                  << ", the largest on rank " << largest.index << '\n';
    }
    world.destroy();
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
