/* A user's own PMPI profiler, built with mpi.h. Each rank prints its counts as it ends. */
#include <mpi.h>
#include <stdio.h>

static long allreduce, broadcast, alltoall, reduce, gather;

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm) {
    allreduce++;
    return PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    broadcast++;
    return PMPI_Bcast(data, count, type, root, comm);
}

int MPI_Alltoall(const void *in, int sent, MPI_Datatype sent_type, void *out, int count,
                 MPI_Datatype type, MPI_Comm comm) {
    alltoall++;
    return PMPI_Alltoall(in, sent, sent_type, out, count, type, comm);
}

int MPI_Reduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, int root,
               MPI_Comm comm) {
    reduce++;
    return PMPI_Reduce(in, out, count, type, op, root, comm);
}

int MPI_Gather(const void *in, int sent, MPI_Datatype sent_type, void *out, int count,
               MPI_Datatype type, int root, MPI_Comm comm) {
    gather++;
    return PMPI_Gather(in, sent, sent_type, out, count, type, root, comm);
}

int MPI_Finalize(void) {
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("{\"rank\": %d, \"allreduce\": %ld, \"broadcast\": %ld, \"alltoall\": %ld, "
           "\"reduce\": %ld, \"gather\": %ld}\n",
           rank, allreduce, broadcast, alltoall, reduce, gather);
    fflush(stdout);
    return PMPI_Finalize();
}
