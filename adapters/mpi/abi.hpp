// As much of Open MPI's and MPICH's binary interfaces as the adapter needs, so that it builds where no MPI is
// installed. The adapter is compiled once for each, and this file holds all that differs.
#pragma once

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <string>
#include <type_traits>

#include "preload.h"

namespace comm::mpi {

constexpr bool open_mpi = COMM_FOR_OPEN_MPI;

// Open MPI's handles are addresses.
using Handle = std::conditional_t<open_mpi, intptr_t, int>;
enum class Comm : Handle {};
enum class Datatype : Handle {};
enum class Errhandler : Handle {};
enum class Group : Handle {};
enum class Info : Handle {};
enum class Op : Handle {};
enum class Request : Handle {};
struct Status;
using Count = int64_t;  // MPI_Count and MPI_Aint

constexpr int either(int in_mpich, int in_open_mpi) { return open_mpi ? in_open_mpi : in_mpich; }

constexpr int success = 0;
constexpr int err_buffer = 1;
constexpr int err_count = 2;
constexpr int err_type = 3;
constexpr int err_request = either(19, 7);
constexpr int err_root = either(7, 8);
constexpr int err_arg = either(12, 13);
constexpr int err_truncate = either(14, 15);
constexpr int err_other = either(15, 16);
constexpr int err_in_status = either(17, 18);
constexpr int err_no_mem = either(34, 39);
constexpr int err_not_same = either(35, 40);
constexpr int err_unsupported_operation = either(44, 52);

constexpr int any_source = either(-2, -1);
constexpr int thread_multiple = 3;
constexpr int undefined = -32766;
constexpr int max_object_name = either(128, 64);

constexpr int combiner_named = either(1, 0);
constexpr int combiner_dup = either(2, 1);
constexpr int combiner_contiguous = either(3, 2);
constexpr int combiner_f90_real = either(15, 14);
constexpr int combiner_f90_integer = either(17, 16);  // F90_COMPLEX lies between these two
constexpr int combiner_resized = either(18, 17);

inline bool is_in_place(const void* buffer) { return reinterpret_cast<intptr_t>(buffer) == either(-1, 1); }
inline Status* status_ignore() { return reinterpret_cast<Status*>(intptr_t{either(1, 0)}); }
// The MPI_ERROR of a status in an array.
inline int& error_of(Status* statuses, size_t index) {
    return reinterpret_cast<int*>(statuses)[index * size_t{either(5, 6)} + size_t{either(4, 2)}];
}

// Spreads the handles that a program has at one time over small numbers.
template <class Kind>
size_t hash_of(Kind handle) {
    const auto bits = static_cast<size_t>(handle);
    return open_mpi ? bits >> 9 : bits + (bits >> 25);
}

template <class Kind>
Kind predefined(uint32_t in_mpich, const char* in_open_mpi) {
    if (!open_mpi) return static_cast<Kind>(in_mpich);
    // A program that names the object may hold its own copy of it, which Open MPI then uses too.
    void* const global = dlsym(RTLD_DEFAULT, in_open_mpi);
    return static_cast<Kind>(
        reinterpret_cast<intptr_t>(global != nullptr ? global : dlsym(comm_mpi_library(), in_open_mpi)));
}

// The MPI's own function of that name, such as "Allreduce", or null if it is too old to have it.
inline void* find_function(const std::string& name) {
    void* const standard = dlsym(comm_mpi_library(), ("PMPI_" + name).c_str());
    return standard != nullptr ? standard : dlsym(comm_mpi_library(), ("PMPIX_" + name).c_str());
}

template <class Kind>
using CopyAttribute = int(Kind, int, void*, void*, void*, int*);
template <class Kind>
using DeleteAttribute = int(Kind, int, void*, void*);

#define COMM_MPI_FUNCTION(name, ...) \
    int (*name)(__VA_ARGS__) = reinterpret_cast<int (*)(__VA_ARGS__)>(find_function(#name))  // NOLINT(*-parentheses)

// The MPI beneath.
struct Mpi {
    Comm comm_world = predefined<Comm>(0x44000000, "ompi_mpi_comm_world");
    Comm comm_self = predefined<Comm>(0x44000001, "ompi_mpi_comm_self");
    Comm comm_null = predefined<Comm>(0x04000000, "ompi_mpi_comm_null");
    Datatype byte = predefined<Datatype>(0x4c00010d, "ompi_mpi_byte");
    Datatype packed = predefined<Datatype>(0x4c00010f, "ompi_mpi_packed");
    Datatype datatype_null = predefined<Datatype>(0x0c000000, "ompi_mpi_datatype_null");
    Errhandler errors_return = predefined<Errhandler>(0x54000001, "ompi_mpi_errors_return");
    Errhandler errors_are_fatal = predefined<Errhandler>(0x54000000, "ompi_mpi_errors_are_fatal");
    Info info_null = predefined<Info>(0x1c000000, "ompi_mpi_info_null");
    Request request_null = predefined<Request>(0x2c000000, "ompi_request_null");
    Op op_null = predefined<Op>(0x18000000, "ompi_mpi_op_null");
    Op replace = predefined<Op>(0x5800000d, "ompi_mpi_op_replace");
    Op no_op = predefined<Op>(0x5800000e, "ompi_mpi_op_no_op");

    struct Operation {
        Op handle;
        comm_op_t op;
    };
    // The most used first.
    std::array<Operation, 12> operations{{
        {predefined<Op>(0x58000003, "ompi_mpi_op_sum"), COMM_SUM},
        {predefined<Op>(0x58000001, "ompi_mpi_op_max"), COMM_MAX},
        {predefined<Op>(0x58000002, "ompi_mpi_op_min"), COMM_MIN},
        {predefined<Op>(0x58000007, "ompi_mpi_op_lor"), COMM_LOR},
        {predefined<Op>(0x58000005, "ompi_mpi_op_land"), COMM_LAND},
        {predefined<Op>(0x5800000c, "ompi_mpi_op_maxloc"), COMM_MAXLOC},
        {predefined<Op>(0x5800000b, "ompi_mpi_op_minloc"), COMM_MINLOC},
        {predefined<Op>(0x58000008, "ompi_mpi_op_bor"), COMM_BOR},
        {predefined<Op>(0x58000006, "ompi_mpi_op_band"), COMM_BAND},
        {predefined<Op>(0x58000004, "ompi_mpi_op_prod"), COMM_PROD},
        {predefined<Op>(0x5800000a, "ompi_mpi_op_bxor"), COMM_BXOR},
        {predefined<Op>(0x58000009, "ompi_mpi_op_lxor"), COMM_LXOR},
    }};

    [[nodiscard]] const Operation* find_operation(Op handle) const {
        for (const Operation& operation : operations) {
            if (operation.handle == handle) return &operation;
        }
        return nullptr;
    }

    COMM_MPI_FUNCTION(Init, int*, char***);
    COMM_MPI_FUNCTION(Init_thread, int*, char***, int, int*);
    COMM_MPI_FUNCTION(Query_thread, int*);
    COMM_MPI_FUNCTION(Alloc_mem, Count, Info, void*);
    COMM_MPI_FUNCTION(Free_mem, void*);
    COMM_MPI_FUNCTION(Info_get_nkeys, Info, int*);

    COMM_MPI_FUNCTION(Comm_rank, Comm, int*);
    COMM_MPI_FUNCTION(Comm_size, Comm, int*);
    COMM_MPI_FUNCTION(Comm_remote_size, Comm, int*);
    COMM_MPI_FUNCTION(Comm_test_inter, Comm, int*);
    COMM_MPI_FUNCTION(Comm_get_name, Comm, char*, int*);
    COMM_MPI_FUNCTION(Comm_dup, Comm, Comm*);
    COMM_MPI_FUNCTION(Comm_idup, Comm, Comm*, Request*);
    COMM_MPI_FUNCTION(Comm_idup_with_info, Comm, Info, Comm*, Request*);
    COMM_MPI_FUNCTION(Comm_free, Comm*);
    COMM_MPI_FUNCTION(Comm_group, Comm, Group*);
    COMM_MPI_FUNCTION(Comm_set_errhandler, Comm, Errhandler);
    COMM_MPI_FUNCTION(Comm_get_errhandler, Comm, Errhandler*);
    COMM_MPI_FUNCTION(Errhandler_free, Errhandler*);
    COMM_MPI_FUNCTION(Comm_call_errhandler, Comm, int);
    COMM_MPI_FUNCTION(Comm_create_keyval, CopyAttribute<Comm>*, DeleteAttribute<Comm>*, int*, void*);
    COMM_MPI_FUNCTION(Comm_set_attr, Comm, int, void*);
    COMM_MPI_FUNCTION(Group_translate_ranks, Group, int, const int*, Group, int*);
    COMM_MPI_FUNCTION(Group_free, Group*);

    COMM_MPI_FUNCTION(Type_size_x, Datatype, Count*);
    COMM_MPI_FUNCTION(Type_get_extent_x, Datatype, Count*, Count*);
    COMM_MPI_FUNCTION(Type_get_true_extent_x, Datatype, Count*, Count*);
    COMM_MPI_FUNCTION(Type_get_name, Datatype, char*, int*);
    COMM_MPI_FUNCTION(Type_get_envelope, Datatype, int*, int*, int*, int*);
    COMM_MPI_FUNCTION(Type_get_envelope_c, Datatype, Count*, Count*, Count*, Count*, int*);
    COMM_MPI_FUNCTION(Type_get_contents, Datatype, int, int, int, int*, Count*, Datatype*);
    COMM_MPI_FUNCTION(Type_get_contents_c, Datatype, Count, Count, Count, Count, int*, Count*, Count*, Datatype*);
    COMM_MPI_FUNCTION(Type_contiguous, int, Datatype, Datatype*);
    COMM_MPI_FUNCTION(Type_create_struct, int, const int*, const Count*, const Datatype*, Datatype*);
    COMM_MPI_FUNCTION(Type_dup, Datatype, Datatype*);
    COMM_MPI_FUNCTION(Type_commit, Datatype*);
    COMM_MPI_FUNCTION(Type_free, Datatype*);
    COMM_MPI_FUNCTION(Type_create_keyval, CopyAttribute<Datatype>*, DeleteAttribute<Datatype>*, int*, void*);
    COMM_MPI_FUNCTION(Type_set_attr, Datatype, int, void*);
    COMM_MPI_FUNCTION(Pack, const void*, int, Datatype, void*, int, int*, Comm);
    COMM_MPI_FUNCTION(Unpack, const void*, int, int*, void*, int, Datatype, Comm);

    COMM_MPI_FUNCTION(Op_commutative, Op, int*);
    COMM_MPI_FUNCTION(Reduce_local, const void*, void*, int, Datatype, Op);

    COMM_MPI_FUNCTION(Allgather, const void*, int, Datatype, void*, int, Datatype, Comm);
    COMM_MPI_FUNCTION(Iallgather, const void*, int, Datatype, void*, int, Datatype, Comm, Request*);
    COMM_MPI_FUNCTION(Iprobe, int, int, Comm, int*, Status*);
    COMM_MPI_FUNCTION(Sendrecv, const void*, int, Datatype, int, int, void*, int, Datatype, int, int, Comm, Status*);
    COMM_MPI_FUNCTION(Recv_init, void*, int, Datatype, int, int, Comm, Request*);

    COMM_MPI_FUNCTION(Grequest_start, int (*)(void*, Status*), int (*)(void*), int (*)(void*, int), void*, Request*);
    COMM_MPI_FUNCTION(Grequest_complete, Request);
    COMM_MPI_FUNCTION(Status_set_cancelled, Status*, int);
    COMM_MPI_FUNCTION(Status_set_elements, Status*, Datatype, int);
    COMM_MPI_FUNCTION(Start, Request*);
    COMM_MPI_FUNCTION(Startall, int, Request*);
    COMM_MPI_FUNCTION(Request_free, Request*);
    COMM_MPI_FUNCTION(Wait, Request*, Status*);
    COMM_MPI_FUNCTION(Waitall, int, Request*, Status*);
    COMM_MPI_FUNCTION(Waitany, int, Request*, int*, Status*);
    COMM_MPI_FUNCTION(Waitsome, int, Request*, int*, int*, Status*);
    COMM_MPI_FUNCTION(Test, Request*, int*, Status*);
    COMM_MPI_FUNCTION(Testall, int, Request*, int*, Status*);
    COMM_MPI_FUNCTION(Testany, int, Request*, int*, int*, Status*);
    COMM_MPI_FUNCTION(Testsome, int, Request*, int*, int*, Status*);
    COMM_MPI_FUNCTION(Request_get_status, Request, int*, Status*);
    COMM_MPI_FUNCTION(Request_get_status_all, int, Request*, int*, Status*);
    COMM_MPI_FUNCTION(Request_get_status_any, int, Request*, int*, int*, Status*);
    COMM_MPI_FUNCTION(Request_get_status_some, int, Request*, int*, int*, Status*);
};

#undef COMM_MPI_FUNCTION

inline const Mpi pmpi;

}  // namespace comm::mpi
