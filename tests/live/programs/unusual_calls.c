/* Makes the legal MPI calls that a file lists, and prints the number of each that goes wrong.
 *
 * usage: unusual_calls FILE SECONDS, where a call that takes SECONDS counts as a hang.
 * A line is "collective ranks count root types op style". A count is of elements for each rank.
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(text, word) (strcmp(text, word) == 0)
#define MAX_RANKS 64
#define MARGIN 16 /* Words on both sides of a buffer that no call may touch. */
#define UNTOUCHED 0xa5

typedef enum { PLAIN, ROW, COLUMN, STRIDED, DOUBLE_INT } Layout;

typedef struct {
    Layout layout;
    MPI_Datatype type;
    int count; /* Of `type` in one block. */
    size_t words;
    unsigned *memory, *start;
} Buffer;

typedef struct {
    char collective[32], types[32], op[32], style[32];
    int ranks, count, root;
} Call;

static Call call;
static int number, rank;
static MPI_Datatype strided; /* The second word of two, so that its data does not start at 0. */

static unsigned *element(Layout layout, unsigned *start, int i) {
    return start + (layout == DOUBLE_INT ? 4 * i : layout >= COLUMN ? 2 * i + 1 : i);
}

static Buffer buffer(Layout layout, int elements) {
    Buffer b = {layout, layout >= COLUMN ? strided : MPI_UNSIGNED, call.count};
    if (layout == DOUBLE_INT) b.type = MPI_DOUBLE_INT;
    if (layout == ROW || layout == COLUMN) {
        MPI_Type_contiguous(call.count, b.type, &b.type);
        MPI_Type_commit(&b.type);
        b.count = 1;
    }
    b.words = 4 * elements + 2 * MARGIN;
    b.memory = memset(malloc(4 * b.words), UNTOUCHED, 4 * b.words);
    b.start = b.memory + MARGIN;
    return b;
}

static void release(Buffer b) {
    if (b.layout == ROW || b.layout == COLUMN) MPI_Type_free(&b.type);
    free(b.memory);
}

static void put(Buffer b, int i, unsigned value) {
    unsigned *place = element(b.layout, b.start, i);
    if (b.layout == DOUBLE_INT) { /* Encoded so that MPI_MAXLOC is the maximum of the values. */
        double high = value >> 8;
        memcpy(place, &high, sizeof high);
        place[2] = 255 - (value & 255);
    } else {
        *place = value;
    }
}

static unsigned value(int of_rank, int i) {
    unsigned x = (number * 64u + of_rank) * 2654435761u + i * 40503u;
    return (x ^ x >> 15) * 2246822519u | 1 << 16;
}

static unsigned combine(unsigned a, unsigned b) {
    if (IS(call.op, "maxloc")) return a > b ? a : b;
    if (!IS(call.op, "ordered")) return a + b;
    /* The halves of a word are m and c of x -> m x + c. Composition is not commutative. */
    return (a >> 16) * (b >> 16) << 16 | ((a >> 16) * (b & 0xffff) + a) % 0x10000;
}

static void user_function(void *in, void *inout, int *count, MPI_Datatype *type) {
    Layout layout = IS(call.types, "strided") ? STRIDED : PLAIN;
    for (int i = 0; i < *count; i++) {
        unsigned *result = element(layout, inout, i);
        *result = combine(*element(layout, in, i), *result);
    }
}

static unsigned reduced(int i) {
    unsigned result = value(0, i);
    for (int r = 1; r < call.ranks; r++) result = combine(result, value(r, i));
    return result;
}

static Layout layout_of(int is_receiver) {
    if (IS(call.op, "maxloc")) return DOUBLE_INT;
    if (IS(call.types, "mixed")) return (rank + is_receiver) % 4;
    return IS(call.types, "strided") ? STRIDED : PLAIN;
}

/* Compares the gaps and margins too, but not padding, nor elements from `defined` on. */
static int matches(Buffer got, Buffer expected, int defined, int elements) {
    for (int i = 0; i < elements; i++) {
        if (got.layout == DOUBLE_INT) got.start[4 * i + 3] = expected.start[4 * i + 3];
        if (i >= defined) put(got, i, 0), put(expected, i, 0);
    }
    int is_same = memcmp(got.memory, expected.memory, 4 * got.words) == 0;
    release(got);
    release(expected);
    return is_same;
}

static int reduces_right(MPI_Comm comm, MPI_Op op) {
    const char *name = call.collective;
    int counts[MAX_RANKS], total = call.count, own = call.count, first = 0;
    if (strstr(name, "scatter")) {
        total = 0;
        for (int r = 0; r < call.ranks; r++) {
            counts[r] = call.count * (strstr(call.style, "uneven") ? (r + call.root) % 3 : 1);
            if (r == rank) first = total, own = counts[r];
            total += counts[r];
        }
    }
    int receives = !IS(name, "reduce") || rank == call.root;
    int in_place = receives && strstr(call.style, "in_place"), room = in_place ? total : own;
    Buffer send = buffer(layout_of(0), total), sent = buffer(send.layout, total);
    Buffer got = buffer(send.layout, room), expected = buffer(send.layout, room);
    for (int i = 0; i < total; i++) {
        put(send, i, value(rank, i));
        put(sent, i, value(rank, i));
        if (in_place) put(got, i, value(rank, i));
    }
    for (int i = 0; receives && i < own; i++) put(expected, i, reduced(first + i));
    void *from = in_place ? MPI_IN_PLACE : send.start, *to = receives ? got.start : NULL;

    if (IS(name, "allreduce")) MPI_Allreduce(from, to, own, send.type, op, comm);
    else if (IS(name, "reduce")) MPI_Reduce(from, to, own, send.type, op, call.root, comm);
    else if (IS(name, "reduce_scatter")) MPI_Reduce_scatter(from, to, counts, send.type, op, comm);
    else MPI_Reduce_scatter_block(from, to, own, send.type, op, comm);
    return matches(got, expected, own, room) & matches(send, sent, total, total);
}

static int moves_right(MPI_Comm comm) {
    const char *name = call.collective;
    int n = call.count, all = n * call.ranks, is_root = rank == call.root;
    int is_scatter = IS(name, "scatter"), is_single = is_scatter || IS(name, "broadcast");
    int is_personal = is_scatter || IS(name, "alltoall");
    int in_place = strstr(call.style, "in_place") && (is_root || strstr(name, "all"));
    int receives = IS(name, "gather") ? is_root : !(is_scatter && in_place);
    Buffer send = buffer(layout_of(0), all), sent = buffer(send.layout, all);
    Buffer got = buffer(layout_of(1), all), expected = buffer(got.layout, all);
    for (int i = 0; i < all; i++) {
        put(send, i, value(rank, i));
        put(sent, i, value(rank, i));
        int source = is_single ? call.root : i / n, index = is_personal * rank * n + i % n;
        if (!receives || (is_single && i >= n)) continue;
        put(expected, i, value(source, index));
        int holds_own = source == rank && (in_place || IS(name, "broadcast"));
        if (in_place && is_personal) put(got, i, value(rank, i));
        else if (holds_own) put(got, i, value(rank, index));
    }
    Buffer s = send, r = got, none = {.type = MPI_DATATYPE_NULL};
    if (!receives) r = none;
    /* MPI ignores these send arguments, but Open MPI looks rules up by them. */
    int is_ignored = is_scatter ? !is_root : in_place;
    if (is_ignored && strstr(call.style, "no_count")) s = none;
    if (is_ignored && strstr(call.style, "any_count")) s.count *= rank % 2;
    if (in_place) *(is_scatter ? &r.start : &s.start) = MPI_IN_PLACE;

#define BOTH s.start, s.count, s.type, r.start, r.count, r.type
    if (IS(name, "broadcast")) MPI_Bcast(r.start, r.count, r.type, call.root, comm);
    else if (IS(name, "gather")) MPI_Gather(BOTH, call.root, comm);
    else if (is_scatter) MPI_Scatter(BOTH, call.root, comm);
    else if (IS(name, "allgather")) MPI_Allgather(BOTH, comm);
    else MPI_Alltoall(BOTH, comm);
    return matches(got, expected, all, all) & matches(send, sent, all, all);
}

/* Allocates nothing, since a broken algorithm may have corrupted the heap. */
static void report(const char *what) {
    char line[32];
    if (write(STDOUT_FILENO, line, sprintf(line, "%s %d\n", what, number)) < 0) _exit(1);
}

static void on_signal(int which) {
    report(which == SIGALRM ? "hang" : "crash");
    _exit(1);
}

static void on_error(MPI_Comm *comm, int *code, ...) {
    report("error");
    _exit(1);
}

int main(int argc, char **argv) {
    int size, one = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Type_indexed(1, &one, &one, MPI_UNSIGNED, &strided);
    MPI_Type_create_resized(strided, 0, 8, &strided);
    MPI_Type_commit(&strided);
    MPI_Op commutative, ordered;
    MPI_Op_create(user_function, 1, &commutative);
    MPI_Op_create(user_function, 0, &ordered);
    signal(SIGALRM, on_signal);
    signal(SIGSEGV, on_signal);
    signal(SIGABRT, on_signal);
    signal(SIGFPE, on_signal);

    MPI_Comm comm = MPI_COMM_NULL;
    FILE *file = fopen(argv[1], "r");
    for (int ranks = 0; fscanf(file, "%31s %d %d %d %31s %31s %31s", call.collective, &call.ranks,
                               &call.count, &call.root, call.types, call.op, call.style) == 7;
         number++) {
        if (call.ranks != ranks) {
            ranks = call.ranks;
            MPI_Comm_split(MPI_COMM_WORLD, rank < ranks ? 0 : MPI_UNDEFINED, rank, &comm);
            if (rank < ranks) MPI_Comm_set_errhandler(comm, handler);
        }
        if (rank >= ranks) continue;
        MPI_Op op = IS(call.op, "sum") ? MPI_SUM : IS(call.op, "maxloc") ? MPI_MAXLOC
                    : IS(call.op, "ordered") ? ordered : commutative;
        alarm(atoi(argv[2]));
        if (!(IS(call.op, "none") ? moves_right(comm) : reduces_right(comm, op))) report("wrong");
    }
    MPI_Finalize();
    if (rank == 0) report("done");
}
