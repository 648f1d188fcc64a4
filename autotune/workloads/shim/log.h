/* One rank's record: a mapped file beside the shim, so that it outlasts any end of the process.
 *
 * tracing/mpi_shim.py writes the settings and reads the record. Both come with this shim, and
 * no such file outlives its `autotune trace`, so the layout has no version. */
#ifndef AUTOTUNE_LOG_H
#define AUTOTUNE_LOG_H

#include "library.h"

#include <stddef.h>

enum { MOST_FUNCTIONS = 64, MOST_TYPES = 64, NAME_BYTES = 32 };

/* What was unusual about a call. */
enum {
    OWN_OP = 1,
    NON_COMMUTATIVE = 2,
    DERIVED_TYPE = 4,
    TYPES_DIFFER = 8,     /* Between what this rank sends and receives. */
    WRONG_COUNT = 16,     /* The send count that MPI ignores is not the true one. */
    UNCHECKED_COUNT = 32, /* It comes with a type that may be invalid. */
    BETWEEN_GROUPS = 64,
};

struct header {
    int64_t used_bytes; /* Of the entries that follow. It grows only once an entry is whole. */
    int64_t lost_calls; /* Those that no longer fit. */
    int64_t start_ns, clock_offset_ns;
    int32_t rank, world, has_finalized;
    int32_t lacking; /* The number, from 1, of an expected variable that differs here. */
    char host[256];
    char functions[MOST_FUNCTIONS][NAME_BYTES], types[MOST_TYPES][NAME_BYTES];
    uint8_t unusual[MOST_FUNCTIONS]; /* Over all calls of each function. */
};

/* A call. With no function it is the next group, and `bytes` of world ranks follow, padded. */
struct entry {
    int64_t start_ns, end_ns, bytes, type_bytes;
    uint32_t group;
    uint8_t function, type, unusual, thread;
};

/* NULL unless this rank is traced. */
extern struct header *header;
extern bool log_is_full;

void open_log(int rank, int world);
/* The caller holds the lock. */
void append(const struct entry *entry, const void *payload, size_t payload_bytes);
/* Only the job's first rank to warn does so. */
void warn_once(const char *problem, const char *detail);
int64_t now_ns(void);

#endif
