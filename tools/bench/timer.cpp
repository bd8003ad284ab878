// Times collectives the same way for every library.
//
//   mpirun -np 2 timer allreduce,broadcast 8,65536 [pool]
//
// Prints "collective bytes microseconds before after": the median of five batches, each on its slowest rank, and with
// two ranks the nanoseconds of a cache line's round trip before and after them. As in training, every call sends data
// that its rank has just written: allreduce runs in place, the root of a broadcast rotates, and the others swap their
// two buffers. Each case is checked before it is timed. In the case "memcpy" every rank copies a buffer of its own.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <optional>
#include <sstream>
#include <vector>

#include "library.hpp"
#include "placement.hpp"

namespace bench {

void fail(const std::string& why) {
    std::fprintf(stderr, "%s\n", why.c_str());
    std::_Exit(1);
}

namespace {

enum class Kind { barrier, allreduce, broadcast, allgather, reduce_scatter, alltoall, memcpy };

Kind kind_named(const std::string& name) {
    constexpr std::array names{"barrier",        "allreduce", "broadcast", "allgather",
                               "reduce_scatter", "alltoall",  "memcpy"};
    const auto* const found = std::ranges::find(names, name);
    if (found == names.end()) fail("unknown collective " + name);
    return static_cast<Kind>(found - names.begin());
}

bool has_shares(Kind kind) { return kind == Kind::allgather || kind == Kind::reduce_scatter || kind == Kind::alltoall; }

std::vector<std::string> split(const char* text) {
    std::vector<std::string> parts;
    std::stringstream in(text);
    for (std::string part; std::getline(in, part, ',');) parts.push_back(part);
    return parts;
}

float input(size_t rank, size_t index) { return static_cast<float>((rank + 1) * (index % 251 + 1)); }

struct Place {
    size_t rank;
    size_t ranks;
};

class Case {
public:
    Case(Library& library, Place place, Kind kind, size_t bytes, bool pooled)
        : library_(library),
          place_(place),
          kind_(kind),
          share_(std::max<size_t>(bytes / sizeof(float) / place.ranks, 1)),
          total_(has_shares(kind) ? share_ * place.ranks : std::max<size_t>(bytes / sizeof(float), 1)),
          x_(pooled ? library.from_pool(total_) : from_malloc(total_)),
          y_(pooled ? library.from_pool(total_) : from_malloc(total_)) {}

    void check() {
        for (size_t i = 0; i < total_; ++i) x_[i] = input(place_.rank, i);
        std::fill_n(y_.get(), total_, 0.0F);
        call();
        const size_t results = kind_ == Kind::reduce_scatter ? share_ : total_;
        for (size_t i = 0; i < results; ++i) {
            if (x_[i] != expected(i)) fail("wrong result at element " + std::to_string(i));
        }
    }

    double median_seconds() {
        int calls = 2;
        while (batch(calls) * calls < 0.01) calls *= 3;
        std::array<double, 5> times{};
        for (double& time : times) time = batch(calls);
        std::ranges::sort(times);
        return times[times.size() / 2];
    }

private:
    void call() {
        const size_t turn = calls_++ % place_.ranks;
        switch (kind_) {
        case Kind::barrier: return library_.barrier();
        case Kind::allreduce: return library_.allreduce(x_.get(), total_);
        case Kind::broadcast: return library_.broadcast(x_.get(), total_, static_cast<int>(turn));
        case Kind::allgather: library_.allgather(&x_[share_ * (calls_ % place_.ranks)], y_.get(), share_); break;
        case Kind::reduce_scatter: library_.reduce_scatter(x_.get(), &y_[share_ * turn], share_); break;
        case Kind::alltoall: library_.alltoall(x_.get(), y_.get(), share_); break;
        case Kind::memcpy: std::memcpy(y_.get(), x_.get(), total_ * sizeof(float)); break;
        }
        std::swap(x_, y_);
    }

    // After the first call.
    [[nodiscard]] float expected(size_t i) const {
        const float all = static_cast<float>(place_.ranks * (place_.ranks + 1)) / 2;
        switch (kind_) {
        case Kind::allreduce: return all * input(0, i);
        case Kind::broadcast: return input(0, i);
        case Kind::allgather: return input(i / share_, share_ * (1 % place_.ranks) + i % share_);
        case Kind::reduce_scatter: return all * input(0, share_ * place_.rank + i);
        case Kind::alltoall: return input(i / share_, share_ * place_.rank + i % share_);
        default: return input(place_.rank, i);
        }
    }

    double batch(int calls) {
        library_.barrier();
        double seconds = -MPI_Wtime();
        for (int i = 0; i < calls; ++i) call();
        seconds += MPI_Wtime();
        library_.barrier();
        MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        return seconds / calls;
    }

    Library& library_;
    Place place_;
    Kind kind_;
    size_t share_;
    size_t total_;
    Buffer x_;
    Buffer y_;
    size_t calls_ = 0;
};

void time_all(const char* collectives, const char* sizes, bool pooled) {
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const std::unique_ptr<Library> library = open_library(rank, ranks);
    std::optional<SharedLine> line;
    if (ranks == 2) line.emplace(rank);
    const auto round_trip = [&] { return line ? line->round_trip_seconds() : 0; };
    for (const std::string& name : split(collectives)) {
        const Kind kind = kind_named(name);
        for (const std::string& bytes : split(kind == Kind::barrier ? "0" : sizes)) {
            Case one(*library, {static_cast<size_t>(rank), static_cast<size_t>(ranks)}, kind, std::stoull(bytes),
                     pooled);
            one.check();
            library->barrier();
            const double before = round_trip();
            const double seconds = one.median_seconds();
            const double after = round_trip();
            if (rank != 0) continue;
            std::printf("%s %s %.3f %.0f %.0f\n", name.c_str(), bytes.c_str(), seconds * 1e6, before * 1e9,
                        after * 1e9);
        }
    }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    if (argc < 3) bench::fail("usage: timer COLLECTIVES BYTES [pool]");
    bench::time_all(argv[1], argv[2], argc > 3);
    MPI_Finalize();
}
