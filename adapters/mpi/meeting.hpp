// The ranks of an MPI communicator, talking through MPI since libcomm has no communicator for them yet.
#pragma once

#include <vector>

#include "abi.hpp"

namespace comm::mpi {

class Meeting {
public:
    explicit Meeting(Comm comm);

    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return size_; }
    // Null if the communicator has none.
    [[nodiscard]] const char* name() const { return name_[0] == '\0' ? nullptr : name_.data(); }

    // It times out and warns as a call of libcomm's would, except after an MPI_Comm_idup of Open MPI's.
    void allgather(const void* mine, void* all, size_t bytes) const;

    template <class T>
    [[nodiscard]] std::vector<T> allgather(const T& mine) const {
        std::vector<T> all(static_cast<size_t>(size_));
        allgather(&mine, all.data(), sizeof(T));
        return all;
    }

private:
    void await(Request& request) const;
    [[nodiscard]] std::string lateness(const char* event, double seconds) const;

    Comm comm_;
    int rank_ = 0;
    int size_ = 0;
    std::array<char, max_object_name> name_{};
};

// In the place of MPI's functions of these names.
int comm_idup(Comm comm, Comm* copy, Request* request);
int comm_idup_with_info(Comm comm, Info info, Comm* copy, Request* request);

}  // namespace comm::mpi
