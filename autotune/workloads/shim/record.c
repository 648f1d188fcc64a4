#include "record.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 251 };

/* A living communicator. It is no MPI attribute, so that the program's own are left alone. */
struct group {
    word comm;
    uint32_t number;
    struct group *next;
};

struct type {
    int64_t bytes;
    int number;     /* 0 for one that the program made. */
    int may_differ; /* Another rank may rightly pass another type for the same data. */
};

/* What a rank sends, or what it receives. */
struct side {
    word buffer, count, counts, type, types;
    bool is_given;
};

/* Never held over a call of MPI, which has locks of its own. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct type types[MOST_TYPES];
static word type_handles[MOST_TYPES];
static int type_count, function_count, thread_count;
static struct group *groups[BUCKETS];
static uint32_t group_count;
static word world_group;
static __thread int thread __attribute__((tls_model("initial-exec")));

void start_recording(void) {
    int rank, world;
    mpi.Comm_rank(mpi.world, &rank);
    mpi.Comm_size(mpi.world, &world);
    mpi.Comm_group(mpi.world, &world_group);
    open_log(rank, world);
}

/* A communicator's ranks in MPI_COMM_WORLD. Of an intercommunicator, those on this side. */
static int *members_of(word comm, int size) {
    int *members = malloc(2 * size * sizeof *members);
    word own = 0;
    if (!members) return NULL;
    for (int rank = 0; rank < size; rank++) members[rank] = members[size + rank] = rank;
    mpi.Comm_group(comm, &own);
    if (own != world_group) /* Translating takes quadratic time. */
        mpi.Group_translate_ranks(own, size, members + size, world_group, members);
    mpi.Group_free(&own);
    return members;
}

static struct group **place_of(word comm) {
    struct group **place = &groups[(uintptr_t)comm % BUCKETS];
    while (*place && (*place)->comm != comm) place = &(*place)->next;
    return place;
}

void forget_group(word comm) {
    pthread_mutex_lock(&lock);
    struct group **place = place_of(comm), *group = *place;
    if (group) *place = group->next;
    pthread_mutex_unlock(&lock);
    free(group);
}

/* Numbers a communicator at its first call. The caller holds the lock, which this may drop. */
static uint32_t group_number(word comm, int size, bool is_inter) {
    struct group *group = *place_of(comm);
    if (group) return group->number;
    pthread_mutex_unlock(&lock);
    int *members = members_of(comm, size);
    struct entry entry = {.bytes = size * sizeof *members, .unusual = is_inter * BETWEEN_GROUPS};
    pthread_mutex_lock(&lock);
    if (members && (group = malloc(sizeof *group))) {
        *group = (struct group){comm, group_count, NULL};
        *place_of(comm) = group;
        append(&entry, members, entry.bytes);
    } else {
        log_is_full = true;
    }
    free(members);
    return group_count++;
}

/* Safe with any handle, since it asks MPI nothing. */
static const struct type *known_type(word type) {
    for (int i = __atomic_load_n(&type_count, __ATOMIC_ACQUIRE); i; i--)
        if (type_handles[i] == type) return &types[i];
    return NULL;
}

static struct type new_type(word handle) {
    struct type type = {.may_differ = true};
    char name[MOST_NAME_BYTES];
    mpi.Type_size_x(handle, &type.bytes);
    if (!name_predefined_type(handle, name)) return type;
    /* MPI_2INT matches two of MPI_INT, and packed data matches anything. */
    type.may_differ = name[4] == '2' || !strcmp(name, "MPI_PACKED");
    pthread_mutex_lock(&lock);
    if (type_count + 1 < MOST_TYPES) {
        type.number = type_count + 1;
        memcpy(header->types[type.number], name, strnlen(name, NAME_BYTES - 1));
        types[type.number] = type;
        type_handles[type.number] = handle;
        __atomic_store_n(&type_count, type.number, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
    return type;
}

static inline struct type type_of(word handle) {
    const struct type *known = known_type(handle);
    return known ? *known : new_type(handle);
}

/* The bytes of a side. An empty block's type is never looked at, since it may be invalid. */
static inline int64_t measure(const struct side *side, bool is_large, int ranks,
                              struct type *type) {
    int64_t count = side->count, bytes = 0;
    for (int rank = 0; side->counts && rank < ranks; rank++) {
        int64_t one = is_large ? ((int64_t *)side->counts)[rank] : ((int *)side->counts)[rank];
        if (!side->types) count += one;
        else if (one) bytes += one * type_of(handle_at(side->types, rank)).bytes;
    }
    *type = count ? type_of(side->type) : (struct type){.may_differ = side->types != 0};
    return bytes + count * type->bytes;
}

/* Open MPI looks rules up by the send count and type even where MPI says to ignore them. */
static int check_ignored(const struct side *sent, const struct side *received,
                         int64_t block_bytes) {
    if (sent->type == received->type) return sent->count == received->count ? 0 : WRONG_COUNT;
    const struct type *type = known_type(sent->type);
    if (sent->count && !type) return UNCHECKED_COUNT;
    return (type ? sent->count * type->bytes : 0) == block_bytes ? 0 : WRONG_COUNT;
}

static void describe(struct entry *call, const struct function *function, int ranks, bool is_root,
                     struct side *sent, struct side *received, word op) {
    enum layout layout = function->layout;
    bool is_large = function->has_large_counts, has_both = sent->is_given && received->is_given;
    if (has_both) {
        sent->is_given = sent->buffer != mpi.in_place && (layout != ROOT_SCATTERS || is_root);
        received->is_given =
            received->buffer != mpi.in_place && (layout != ROOT_GATHERS || is_root);
    }
    bool gathers = layout == ALL_GATHER || layout == ROOT_GATHERS;
    struct side *whole = (gathers ? received->is_given : !sent->is_given) ? received : sent;
    struct type type, other;
    int64_t bytes = measure(whole, is_large, ranks, &type);
    call->bytes = layout == WHOLE || whole->counts ? bytes : bytes * ranks;
    call->type = type.number;
    call->type_bytes = type.bytes;
    if (op) { /* All ranks of a reduction must pass the same type. */
        int commutes = 1;
        if (!is_predefined_op(op) && !mpi.Op_commutative(op, &commutes))
            call->unusual |= OWN_OP | (commutes ? 0 : NON_COMMUTATIVE);
        return;
    }
    if (type.may_differ) call->unusual |= DERIVED_TYPE;
    if (sent->is_given && received->is_given && sent->type != received->type) {
        bool is_empty = !measure(whole == sent ? received : sent, is_large, ranks, &other);
        if (other.may_differ) call->unusual |= DERIVED_TYPE;
        if (bytes && !is_empty && other.bytes != type.bytes) call->unusual |= TYPES_DIFFER;
    }
    if (has_both && !sent->is_given && !sent->counts && !received->counts)
        call->unusual |= check_ignored(sent, received, bytes);
}

/* A function's argument of some letter, or 0 if it has none. */
#define ARGUMENT(letter) (arguments[function->places[(letter) - 'A']])
#define SIDE(b, c, v, t, w)                                                                       \
    {ARGUMENT(b), function->has_large_counts ? ARGUMENT(c) : (int)ARGUMENT(c), ARGUMENT(v),       \
     handle(ARGUMENT(t)), ARGUMENT(w), function->places[t - 'A'] || function->places[w - 'A']}

/* At a function's first call. All its forms share a name, and so a number. */
static void introduce(struct function *function) {
    pthread_mutex_lock(&lock);
    for (int i = 0; !function->number && function->arguments[i]; i++)
        function->places[function->arguments[i] - 'A'] = i + 1;
    int number = 1;
    while (number <= function_count && strcmp(header->functions[number], function->name)) number++;
    if (number > function_count) strcpy(header->functions[++function_count], function->name);
    __atomic_store_n(&function->number, number, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&lock);
}

void record(struct function *function, const word *arguments, int64_t start_ns, int64_t end_ns) {
    if (!__atomic_load_n(&function->number, __ATOMIC_ACQUIRE)) introduce(function);
    struct side sent = SIDE('b', 'c', 'v', 't', 'w'), received = SIDE('B', 'C', 'V', 'T', 'W');
    word comm = handle(ARGUMENT('m')), op = handle(ARGUMENT('o'));
    int rank = 0, ranks, is_inter;
    mpi.Comm_size(comm, &ranks);
    mpi.Comm_test_inter(comm, &is_inter);
    if (function->layout >= ROOT_GATHERS) mpi.Comm_rank(comm, &rank);
    struct entry call = {.start_ns = start_ns, .end_ns = end_ns};
    /* Between two groups, most arguments mean something else, and no rule applies. */
    if (is_inter) call.unusual = BETWEEN_GROUPS;
    else describe(&call, function, ranks, rank == (int)ARGUMENT('r'), &sent, &received, op);

    pthread_mutex_lock(&lock);
    if (!log_is_full) call.group = group_number(comm, ranks, is_inter);
    if (!thread) thread = ++thread_count;
    call.function = function->number;
    call.thread = thread - 1;
    header->unusual[call.function] |= call.unusual;
    append(&call, NULL, 0);
    pthread_mutex_unlock(&lock);
}
