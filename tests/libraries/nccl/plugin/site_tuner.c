/* A site's tuner for the ABI versions -DOLDEST to -DNEWEST. It picks tree with simple, and sets
 * the channels to 10 plus the version that it was called through. */
#include <stdint.h>
#include <stdlib.h>

int live, saw_ranks, saw_nodes, saw_registered, saw_nvls, init_status, call_status;

static int init(size_t ranks, size_t nodes, void *log, void **context) {
    if (init_status) return init_status;
    saw_ranks = ranks, saw_nodes = nodes, live++;
    *context = &live;
    return 0;
}

static int init5(void **context, uint64_t id, size_t ranks, size_t nodes, void *log, int *domains,
                 double *constants) {
    constants[0] = id + domains[0];
    return init(ranks, nodes, log, context);
}

static int destroy(void *context) { return --*(int *)context < 0; }

static int pick(void *context, float *costs, int *channels, int abi) {
    if (costs && costs[2] >= 0) costs[2] = 0;
    *channels = 10 + abi;
    return context == &live ? call_status : 3;
}

static int get2(void *context, int function, size_t bytes, int collnet, int nvls, int pipelined,
                int *algorithm, int *protocol, int *channels) {
    saw_nvls = nvls, *algorithm = 0, *protocol = 2;
    return pick(context, NULL, channels, 2);
}

static int get3(void *context, int function, size_t bytes, int pipelined, float *costs,
                int algorithms, int protocols, int *channels) {
    return pick(context, costs, channels, 3);
}

#define GET(abi)                                                                              \
    static int get##abi(void *context, int function, size_t bytes, int pipelined,            \
                        float *costs, int algorithms, int protocols, int registered,         \
                        int *channels) {                                                     \
        saw_registered = registered;                                                         \
        return pick(context, costs, channels, abi);                                          \
    }
GET(4) GET(5) GET(6)

static int chunk(void *context, int function, size_t bytes, int algorithm, int protocol,
                 int channels, size_t *chunk_bytes) {
    *chunk_bytes /= 2;
    return 0;
}

#define HAS(abi) (OLDEST <= abi && abi <= NEWEST)
#if HAS(2)
void *ncclTunerPlugin_v2[] = {"site", init, get2, destroy};
#endif
#if HAS(3)
void *ncclTunerPlugin_v3[] = {"site", init, get3, destroy};
#endif
#if HAS(4)
void *ncclTunerPlugin_v4[] = {"site", init, get4, destroy};
#endif
#if HAS(5)
void *ncclTunerPlugin_v5[] = {"site", init5, get5, destroy};
#endif
#if HAS(6)
void *ncclTunerPlugin_v6[] = {"site", init5, get6, destroy, chunk};
#endif
