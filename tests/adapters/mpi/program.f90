! The same collectives through each of Fortran's three bindings. Each makes six.
program bindings
    use mpi_f08
    implicit none
    call MPI_Init()
    call with_header()
    call with_module()
    call with_f08()
    call MPI_Finalize()
end program

subroutine keep_first(first, second, length, datatype)
    integer :: length, datatype, first(length), second(length)
    second = first
end subroutine

#define CHECKS                                                                                                      \
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error);                                                                \
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error);                                                               \
    call MPI_Barrier(MPI_COMM_WORLD, error);                                                                        \
    sums = [1d0, dble(rank)];                                                                                       \
    call MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error);                \
    if (any(sums /= [ranks, ranks * (ranks - 1) / 2])) error stop 'sum';                                            \
    sums = [dble(rank), dble(rank + 10)];                                                                           \
    call MPI_Allreduce(MPI_IN_PLACE, sums, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, MPI_COMM_WORLD, error);            \
    if (any(sums /= [ranks - 1, ranks + 9])) error stop 'maxloc';                                                   \
    flags = [rank == 1, .false.];                                                                                   \
    call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD, error);                        \
    if (.not. flags(1) .or. flags(2)) error stop 'or';                                                              \
    call MPI_Op_create(keep_first, .false., op, error);                                                             \
    number = rank + 5;                                                                                              \
    call MPI_Scan(MPI_IN_PLACE, number, 1, MPI_INTEGER, op, MPI_COMM_WORLD, error);                                 \
    if (number(1) /= 5) error stop 'scan';                                                                          \
    number = rank;                                                                                                  \
    call MPI_Get_address(number, address(1), error);                                                                \
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, error);                                   \
    call MPI_Type_commit(absolute, error);                                                                          \
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, MPI_COMM_WORLD, error);                                              \
    if (number(1) /= 1 .or. error /= MPI_SUCCESS) error stop 'bottom'

#define VARIABLES                                    \
    integer :: rank, ranks, error;                   \
    integer, volatile :: number(1);                  \
    integer(kind=MPI_ADDRESS_KIND) :: address(1);    \
    double precision :: sums(2);                     \
    logical :: flags(2)

subroutine with_header()
    implicit none
    include 'mpif.h'
    VARIABLES
    integer :: op, absolute
    external keep_first
    CHECKS
end subroutine

subroutine with_module()
    use mpi
    implicit none
    VARIABLES
    integer :: op, absolute
    external keep_first
    CHECKS
end subroutine

subroutine with_f08()
    use mpi_f08
    implicit none
    VARIABLES
    type(MPI_Op) :: op
    type(MPI_Datatype) :: absolute
    procedure(MPI_User_function) :: keep_first
    CHECKS
end subroutine
