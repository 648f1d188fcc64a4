/* A profiler (from NCCL 2.27) that learns what each collective really ran with. NCCL loads it only
 * where NCCL_PROFILER_PLUGIN names this library, as the measuring worker and `autotune trace` do.
 * It asks for no kernel events, which would add work for NCCL's proxy to every call. */
#include "profiler.h"

#include <string.h>

#include "call_log.h"
#include "nccl_abi.h"

enum { COLLECTIVE_EVENT = 2, PEER_EVENT = 4, API_EVENT = 512 };

/* v4 and v5 share this layout, except for the width of the type. */
typedef struct {
    union { uint8_t v4; uint64_t v5; } type;
    void *parent;
    int rank;
    union {
        struct {
            uint64_t sequence;
            const char *function;
            const void *send, *receive;
            size_t count;
            int root;
            const char *type;
            uint8_t channels, warps;
            const char *algorithm, *protocol;
        } collective;
        struct {
            const char *function;
            void *buffer;
            const char *type;
            size_t count;
        } peer;
        struct {
            const char *function;
            size_t count;
            const char *type;
        } api;
    };
} Event;

typedef struct {
    const char *name;
    union {
        int (*v4)(void **context, int *mask, const char *name, uint64_t id, int nodes, int ranks,
                  int rank, Logger log);
        int (*v5)(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks,
                  int rank, Logger log);
    } init;
    int (*start_event)(void *context, void **handle, const Event *event);
    int (*stop_event)(void *handle);
    int (*record_state)(void *handle, int state, void *arguments);
    int (*finalize)(void *context);
} Profiler;

/* A context is the communicator's number in the log, or -1, moved up so that it is never NULL. */
enum { CONTEXT_OFFSET = 2 };

static int channels;

int profiler_channels(void) { return __atomic_load_n(&channels, __ATOMIC_RELAXED); }

void profiler_forget(void) { __atomic_store_n(&channels, 0, __ATOMIC_RELAXED); }

static int init_v4(void **context, int *mask, const char *name, uint64_t id, int nodes, int ranks,
                   int rank, Logger log) {
    (void)name, (void)log;
    intptr_t number = call_log_communicator(id, nodes, ranks, rank);
    *context = (void *)(number + CONTEXT_OFFSET);
    *mask = number < 0 ? COLLECTIVE_EVENT : COLLECTIVE_EVENT | PEER_EVENT;
    return SUCCESS;
}

/* Asking for collectives brings their API events too. */
static int init_v5(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks,
                   int rank, Logger log) {
    return init_v4(context, mask, name, id, nodes, ranks, rank, log);
}

static int start_event(void *context, void **handle, const Event *event, uint64_t type) {
    *handle = context; /* 2.27 reports no collective whose group has no handle. */
    if (type == COLLECTIVE_EVENT)
        __atomic_store_n(&channels, event->collective.channels, __ATOMIC_RELAXED);
    int number = (int)((intptr_t)context - CONTEXT_OFFSET);
    if (number < 0) return SUCCESS;
    if (type == COLLECTIVE_EVENT)
        call_log_call(number, event->collective.function, event->collective.count,
                      event->collective.type, event->collective.algorithm,
                      event->collective.protocol, event->collective.channels);
    if (type == PEER_EVENT)
        call_log_call(number, event->peer.function, event->peer.count, event->peer.type, "", "", 0);
    /* 2.29 to 2.31 give a broadcast no other event (ncclPrepareTasks in enqueue.cc). */
    if (type == API_EVENT && strcmp(event->api.function, "Broadcast") == 0)
        call_log_call(number, event->api.function, event->api.count, event->api.type, "", "", 0);
    return SUCCESS;
}

static int start_v4(void *context, void **handle, const Event *event) {
    return start_event(context, handle, event, event->type.v4);
}

static int start_v5(void *context, void **handle, const Event *event) {
    return start_event(context, handle, event, event->type.v5);
}

static int ignore(void *handle) { return (void)handle, SUCCESS; }

static int ignore_state(void *handle, int state, void *arguments) {
    return (void)state, (void)arguments, ignore(handle);
}

EXPORTED const Profiler ncclProfiler_v4 = {"autotune", {.v4 = init_v4}, start_v4,
                                           ignore,     ignore_state,    ignore};
EXPORTED const Profiler ncclProfiler_v5 = {"autotune", {.v5 = init_v5}, start_v5,
                                           ignore,     ignore_state,    ignore};
