/* As mpi4py does, this brings its MPI along when it is loaded, and uses a large-count function if it finds one. */
#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>

typedef int Allgatherv(const void*, MPI_Count, MPI_Datatype, void*, const MPI_Count*, const MPI_Aint*, MPI_Datatype,
                       MPI_Comm);

int run(void) {
    Allgatherv* const allgatherv = (Allgatherv*)dlsym(RTLD_DEFAULT, "MPI_Allgatherv_c");
    const MPI_Count counts[] = {1, 1};
    const MPI_Aint places[] = {1, 0};
    int rank, both[2], own = -1;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    allgatherv(&rank, 1, MPI_INT, both, counts, places, MPI_INT, MPI_COMM_WORLD);
    allgatherv(&rank, 1, MPI_INT, &own, counts, places + 1, MPI_INT, MPI_COMM_SELF);
    MPI_Finalize();
    return !(both[0] == 1 && both[1] == 0 && own == rank);
}
