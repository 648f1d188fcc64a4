/* Prints the nanoseconds of one small collective on one rank, where MPI itself has least to do. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **words) {
    double in[4] = {0}, out[4];
    int calls = atoi(words[2]), is_derived = !strcmp(words[1], "derived");
    MPI_Datatype row;
    MPI_Init(&count, &words);
    MPI_Type_contiguous(4, MPI_DOUBLE, &row);
    MPI_Type_commit(&row);
    double start = MPI_Wtime();
    for (int i = 0; i < calls; i++) {
        if (is_derived) MPI_Allgather(in, 1, row, out, 4, MPI_DOUBLE, MPI_COMM_WORLD);
        else MPI_Allreduce(in, out, 4, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    printf("%f\n", (MPI_Wtime() - start) * 1e9 / calls);
    return MPI_Finalize();
}
