/* The MPI functions that `autotune trace` stands in front of, through LD_PRELOAD.
 *
 * Nothing runs before a process calls MPI_Init, so launchers and shells only carry the shim along.
 * Each function is defined as MPI_X and as PMPI_X, since Fortran's bindings call either. Only a
 * thread's outermost call is recorded, so one that passes through both counts once. */
#include "record.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 10, ERR_OTHER = 15 };
typedef int any_function(word, word, word, word, word, word, word, word, word, word);

static char absent;
static __thread int depth __attribute__((tls_model("initial-exec")));

static int forward(struct function *function, const word *a);

/* Asks without `mpi`, which is empty under an unknown ABI and in a program that uses sessions. */
static int ask(struct function *function, word comm) {
    int answer = 0;
    forward(function, (word[1 + MOST_ARGUMENTS]){0, comm, (word)&answer});
    return answer;
}

/* mpi4py calls MPI_X_c wherever that is defined, as it now is in a library older than MPI 4. */
static int forward_narrowed(struct function *large, const word *arguments) {
    static struct function size = {.symbol = "PMPI_Comm_size"},
                           remote_size = {.symbol = "PMPI_Comm_remote_size"},
                           test_inter = {.symbol = "PMPI_Comm_test_inter"};
    char symbol[NAME_BYTES] = "";
    struct function plain = {.symbol = memcpy(symbol, large->symbol, strlen(large->symbol) - 2)};
    plain.next = __atomic_load_n(&large->next_plain, __ATOMIC_RELAXED);
    const char *letters = large->arguments;
    word narrowed[1 + MOST_ARGUMENTS], comm = arguments[1 + strcspn(letters, "m")];
    int ranks = 0, fits = 1, *arrays = NULL;
    memcpy(narrowed, arguments, sizeof narrowed);
    if (strpbrk(letters, "vV")) {
        ranks = ask(ask(&test_inter, comm) && !strchr(letters, 'o') ? &remote_size : &size, comm);
        if (!(arrays = malloc(MOST_ARGUMENTS * ranks * sizeof *arrays))) return ERR_OTHER;
    }
    for (int i = 1; letters[i - 1]; i++) {
        if (strchr("cC", letters[i - 1])) fits &= arguments[i] <= INT_MAX;
        if (!strchr("vVdD", letters[i - 1]) || !arguments[i]) continue;
        const int64_t *wide = (const int64_t *)arguments[i];
        int *array = arrays + (i - 1) * ranks;
        for (int rank = 0; rank < ranks; rank++) fits &= (array[rank] = wide[rank]) == wide[rank];
        narrowed[i] = (word)array;
    }
    int status = fits ? forward(&plain, narrowed) : ERR_OTHER;
    __atomic_store_n(&large->next_plain, plain.next, __ATOMIC_RELAXED);
    free(arrays);
    return status;
}

static int forward(struct function *function, const word *a) {
    void *next = __atomic_load_n(&function->next, __ATOMIC_RELAXED);
    if (!next) {
        next = next_function(function->symbol) ?: &absent;
        __atomic_store_n(&function->next, next, __ATOMIC_RELAXED);
    }
    if (next == &absent)
        return function->has_large_counts ? forward_narrowed(function, a) : ERR_OTHER;
    return ((any_function *)next)(a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
}

static int collective(struct function *function, const word *arguments) {
    if (!header || depth) return forward(function, arguments);
    bool is_timed = !__atomic_load_n(&log_is_full, __ATOMIC_RELAXED);
    int64_t start_ns = is_timed ? now_ns() : 0;
    depth++;
    int status = forward(function, arguments);
    if (!status) record(function, arguments, start_ns, is_timed ? now_ns() : 0);
    depth--;
    return status;
}

static int initialize(struct function *function, const word *arguments) {
    depth++;
    int status = forward(function, arguments);
    if (--depth || status) return status;
    if (bind_library(next_function("PMPI_Init"))) start_recording();
    else
        warn_once("the shim traces nothing, since this MPI has neither Open MPI's ABI nor MPICH's",
                  file_of(function->next));
    return status;
}

static int free_communicator(struct function *function, const word *arguments) {
    if (header && arguments[1]) forget_group(handle_at(arguments[1], 0));
    depth++; /* Or a call from an attribute's destructor would bring it back. */
    int status = forward(function, arguments);
    depth--;
    return status;
}

static int finalize(struct function *function, const word *arguments) {
    /* Before the call, since a launcher may kill the rest once one rank has left with an error. */
    if (header) header->has_finalized = true;
    return forward(function, arguments);
}

#define LIST_0(x)
#define LIST_1(x) x a0
#define LIST_2(x) LIST_1(x), x a1
#define LIST_3(x) LIST_2(x), x a2
#define LIST_4(x) LIST_3(x), x a3
#define LIST_5(x) LIST_4(x), x a4
#define LIST_6(x) LIST_5(x), x a5
#define LIST_7(x) LIST_6(x), x a6
#define LIST_8(x) LIST_7(x), x a7
#define LIST_9(x) LIST_8(x), x a8
#define LIST_10(x) LIST_9(x), x a9

#define DEFINE(full_name, handler, count, ...)                                                    \
    __attribute__((visibility("default"))) int full_name(LIST_##count(word)) {                    \
        static struct function function = {.symbol = #full_name, __VA_ARGS__};                    \
        return handler(&function, (word[1 + MOST_ARGUMENTS]){0, LIST_##count()});                 \
    }
#define BOTH(name, ...) DEFINE(MPI_##name, __VA_ARGS__) DEFINE(PMPI_##name, __VA_ARGS__)
#define FORM(plain, suffix, count, letters, how)                                                  \
    _Static_assert(sizeof letters == count + 1, #plain);                                          \
    BOTH(plain##suffix, collective, count, .name = #plain, .arguments = letters, .layout = how,   \
         .has_large_counts = sizeof #suffix > 1)
#define WITH_LARGE(name, ...) FORM(name, , __VA_ARGS__) FORM(name, _c, __VA_ARGS__)
#define EVEN(name, count, nonblocking, longer, letters, how)                                      \
    WITH_LARGE(name, count, letters, how) WITH_LARGE(nonblocking, longer, letters "q", how)
/* These have no nonblocking large form, whose narrowed arrays would have to outlive the call. */
#define UNEVEN(name, count, nonblocking, longer, letters, how)                                    \
    WITH_LARGE(name, count, letters, how) FORM(nonblocking, , longer, letters "q", how)

BOTH(Init, initialize, 2)
BOTH(Init_thread, initialize, 4)
BOTH(Finalize, finalize, 0)
BOTH(Comm_free, free_communicator, 1)
BOTH(Comm_disconnect, free_communicator, 1)
FORM(Barrier, , 1, "m", WHOLE)
FORM(Ibarrier, , 2, "mq", WHOLE)
EVEN(Bcast, 5, Ibcast, 6, "bctrm", WHOLE)
EVEN(Reduce, 7, Ireduce, 8, "bBctorm", WHOLE)
EVEN(Allreduce, 6, Iallreduce, 7, "bBctom", WHOLE)
EVEN(Scan, 6, Iscan, 7, "bBctom", WHOLE)
EVEN(Exscan, 6, Iexscan, 7, "bBctom", WHOLE)
EVEN(Reduce_scatter_block, 6, Ireduce_scatter_block, 7, "bBctom", BLOCKS)
EVEN(Alltoall, 7, Ialltoall, 8, "bctBCTm", BLOCKS)
EVEN(Allgather, 7, Iallgather, 8, "bctBCTm", ALL_GATHER)
EVEN(Gather, 8, Igather, 9, "bctBCTrm", ROOT_GATHERS)
EVEN(Scatter, 8, Iscatter, 9, "bctBCTrm", ROOT_SCATTERS)
UNEVEN(Reduce_scatter, 6, Ireduce_scatter, 7, "bBvtom", BLOCKS)
UNEVEN(Alltoallv, 9, Ialltoallv, 10, "bvdtBVDTm", BLOCKS)
UNEVEN(Alltoallw, 9, Ialltoallw, 10, "bvdwBVDWm", BLOCKS)
UNEVEN(Allgatherv, 8, Iallgatherv, 9, "bctBVDTm", ALL_GATHER)
UNEVEN(Gatherv, 9, Igatherv, 10, "bctBVDTrm", ROOT_GATHERS)
UNEVEN(Scatterv, 9, Iscatterv, 10, "bvdtBCTrm", ROOT_SCATTERS)
