/* As mpi4py's wheel does, it calls MPI 4's large-count forms wherever they are defined. */
#include <assert.h>
#include <mpi.h>

int MPI_Bcast_c(void *, MPI_Count, MPI_Datatype, int, MPI_Comm) __attribute__((weak));
int MPI_Allgatherv_c(const void *, MPI_Count, MPI_Datatype, void *, const MPI_Count[],
                     const MPI_Aint[], MPI_Datatype, MPI_Comm) __attribute__((weak));

int main(int count, char **words) {
    int rank, all[3];
    MPI_Count counts[] = {1, 2};
    MPI_Aint places[] = {2, 0};
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int own[] = {rank + 5, rank + 6};
    MPI_Allgatherv_c(own, rank + 1, MPI_INT, all, counts, places, MPI_INT, MPI_COMM_WORLD);
    MPI_Bcast_c(own, 2, MPI_INT, 1, MPI_COMM_WORLD);
    assert(all[0] == 6 && all[1] == 7 && all[2] == 5 && own[1] == 7);
    return MPI_Finalize();
}
