/* The worker's timing loop in plain C: a barrier, then one timed call. */
#include <mpi.h>
#include <string.h>
#include <time.h>

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

#define TIME(name, call)                                                  \
    if (strcmp(collective, name) == 0) {                                  \
        for (int i = 0; i < calls; i++) {                                 \
            float *send = sends[i % sets], *receive = receives[i % sets]; \
            MPI_Barrier(side);                                            \
            double start = now_us();                                      \
            int status = call;                                            \
            times_us[i] = now_us() - start;                               \
            if (status) return status;                                    \
        }                                                                 \
        return 0;                                                         \
    }

/* `elements` is the whole buffer. Gives 0, or else the times mean nothing. */
int time_calls(const char *collective, float **sends, float **receives, int sets, int elements,
               MPI_Comm comm, MPI_Comm side, int calls, double *times_us) {
    int rank, ranks;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    int block = elements / ranks;
    TIME("allreduce", MPI_Allreduce(send, receive, elements, MPI_FLOAT, MPI_SUM, comm))
    TIME("broadcast", MPI_Bcast(rank ? receive : send, elements, MPI_FLOAT, 0, comm))
    TIME("allgather", MPI_Allgather(send, block, MPI_FLOAT, receive, block, MPI_FLOAT, comm))
    TIME("alltoall", MPI_Alltoall(send, block, MPI_FLOAT, receive, block, MPI_FLOAT, comm))
    TIME("scatter", MPI_Scatter(send, block, MPI_FLOAT, receive, block, MPI_FLOAT, 0, comm))
    TIME("reduce_scatter_block",
         MPI_Reduce_scatter_block(send, receive, block, MPI_FLOAT, MPI_SUM, comm))
    return -1;
}
