/* The timed loop of plugin_decision.py, in C because a call from Python costs far more. */
#include <dlfcn.h>
#include <string.h>
#include <time.h>

#include "nccl_abi.h"

/* Nanoseconds per call, filling the table included, or -1 if the plugin failed. */
double time_calls(const char *plugin, const size_t *sizes, size_t count, size_t *decided) {
    const Tuner *tuner = dlsym(dlopen(plugin, RTLD_NOW), "ncclTunerPlugin_v4");
    void *context;
    if (tuner->init.v2(8, 2, NULL, &context) != SUCCESS) return -1;
    float fresh[ALGORITHMS * PROTOCOLS], costs[ALGORITHMS * PROTOCOLS];
    for (int cell = 0; cell < ALGORITHMS * PROTOCOLS; cell++) fresh[cell] = 100 - cell;

    struct timespec start, end;
    *decided = 0;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (size_t index = 0; index < count; index++) {
        int channels = 0;
        memcpy(costs, fresh, sizeof costs);
        tuner->choose.v4(context, 4, sizes[index], 1, costs, ALGORITHMS, PROTOCOLS, 0, &channels);
        *decided += channels != 0;
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    tuner->destroy(context);
    return ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / count;
}
