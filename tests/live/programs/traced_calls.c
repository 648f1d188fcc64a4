/* Calls on 3 ranks whose sizes test_mpi_shim.py knows. It is valid as C and as C++.
 *
 * usual: steps that meet every --assume-... condition.  unusual: calls that meet none.
 * killed: steps until rank 1 dies.  long: more calls than are recorded, and then an own MPI_Op.
 * endless: steps until it is stopped. */
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static int rank, counts[] = {1, 2, 3}, places[] = {0, 1, 3};
static double in[600], out[600];

static void step(void) {
    MPI_Comm own; /* A new one in each step, mostly with the handle of the last. */
    MPI_Request request;
    int total = 1, mine[] = {rank + 1, rank + 1, rank + 1}, apart[] = {0, 3, 6};
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, WORLD);
    assert(total == 3);
    MPI_Comm_split(WORLD, rank == 2, 0, &own);
    MPI_Allreduce(in, out, 100, MPI_DOUBLE, MPI_MAX, own);
    MPI_Comm_free(&own);
    MPI_Comm_dup(WORLD, &own);
    MPI_Bcast(in, 7, MPI_FLOAT, 1, own);
    MPI_Comm_free(&own);
    MPI_Reduce(in, out, 2, MPI_DOUBLE_INT, MPI_MAXLOC, 0, WORLD);
    MPI_Allgather(MPI_IN_PLACE, 4, MPI_DOUBLE, out, 4, MPI_DOUBLE, WORLD);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, 5, MPI_SHORT, WORLD);
    MPI_Gather(in, 6, MPI_INT, out, rank ? -1 : 6, rank ? MPI_DATATYPE_NULL : MPI_INT, 0, WORLD);
    MPI_Scatter(in, 7, MPI_INT, rank == 2 ? MPI_IN_PLACE : out, 7, MPI_INT, 2, WORLD);
    MPI_Reduce_scatter_block(in, out, 8, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Reduce_scatter(in, out, counts, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Allgatherv(in, rank + 1, MPI_INT, out, counts, places, MPI_INT, WORLD);
    MPI_Alltoallv(in, counts, places, MPI_LONG, out, mine, apart, MPI_LONG, WORLD);
    MPI_Gatherv(in, rank + 1, MPI_INT, out, rank ? NULL : counts, places, MPI_INT, 0, WORLD);
    MPI_Scatterv(in, rank ? NULL : counts, places, MPI_INT, out, rank + 1, MPI_INT, 0, WORLD);
    MPI_Scan(in, out, 3, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Iallreduce(in, out, 9, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
}

static void keep_first(void *from, void *to, int *count, MPI_Datatype *type) {
    memcpy(to, from, *count * sizeof(double));
}

static void reduce_in_order(void) {
    MPI_Op op;
    double own = rank + 5, first;
    MPI_Op_create(keep_first, 0, &op);
    MPI_Allreduce(&own, &first, 1, MPI_DOUBLE, op, WORLD);
    assert(first == 5);
    MPI_Op_free(&op);
}

static void *in_thread(void *comm) {
    for (int i = 0; i < 20; i++) {
        short total = 1;
        MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_SHORT, MPI_SUM, *(MPI_Comm *)comm);
        assert(total == 3);
    }
    return NULL;
}

static int meet_when_freed(MPI_Comm comm, int key, void *value, void *state) {
    return MPI_Barrier(comm);
}

static void unusual(void) {
    MPI_Comm comms[2], half, between;
    pthread_t threads[2];
    int key, ones[] = {1, 1, 1}, bytes[] = {0, 8, 16};
    reduce_in_order();
    for (int length = 10; length <= 20; length += 10) { /* The second gets the first's handle. */
        MPI_Datatype row;
        MPI_Type_vector(length, 1, 2, MPI_DOUBLE, &row);
        MPI_Type_commit(&row);
        MPI_Bcast(in, rank ? length : 1, rank ? MPI_DOUBLE : row, 0, WORLD);
        MPI_Type_free(&row);
    }
    MPI_Scatter(in, rank ? 0 : 2, rank ? MPI_DATATYPE_NULL : MPI_INT, out, 2, MPI_INT, 0, WORLD);
    MPI_Datatype each[] = {MPI_INT, MPI_DOUBLE, MPI_SHORT};
    MPI_Datatype mine[] = {each[rank], each[rank], each[rank]};
    MPI_Alltoallw(in, ones, bytes, each, out, ones, bytes, mine, WORLD);

    MPI_Comm_split(WORLD, rank == 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank == 2 ? 0 : 2, 1, &between);
    int root = rank == 2 ? 0 : rank ? MPI_PROC_NULL : MPI_ROOT;
    MPI_Gatherv(in, 1, MPI_INT, out, rank ? NULL : counts, places, MPI_INT, root, between);
    MPI_Allreduce(in, out, 4, MPI_DOUBLE, MPI_SUM, between);

    for (int i = 0; i < 2; i++) MPI_Comm_dup(WORLD, &comms[i]);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, meet_when_freed, &key, NULL);
    MPI_Comm_set_attr(comms[0], key, NULL);
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, in_thread, &comms[i]);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    MPI_Comm_free(&comms[0]);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    assert(MPI_Bcast(in, 1, MPI_DATATYPE_NULL, 0, WORLD) != MPI_SUCCESS);
    for (int size = 1; size <= 30; size++) MPI_Reduce(in, out, size, MPI_BYTE, MPI_BOR, 0, WORLD);
}

int main(int count, char **words) {
    int level, is_unusual = !strcmp(words[1], "unusual");
    MPI_Init_thread(&count, &words, is_unusual ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    if (is_unusual) {
        unusual();
    } else if (!strcmp(words[1], "long")) {
        for (int i = 0; i < 100500; i++) MPI_Bcast(in, 1, MPI_INT, 0, MPI_COMM_SELF);
        reduce_in_order();
    } else if (!strcmp(words[1], "endless")) {
        for (;; usleep(20000)) step();
    } else {
        for (int i = 0; i < 6; i++) step();
    }
    if (!strcmp(words[1], "killed")) {
        MPI_Bcast(in, 1, MPI_CHAR, 0, WORLD);
        MPI_Barrier(WORLD);
        if (rank == 1) raise(SIGKILL);
        MPI_Barrier(WORLD);
    }
    if (!rank) puts("finished");
    return MPI_Finalize();
}
