/* As much of a network plugin as NCCL calls on one node. Linked with site_tuner.c, it stands for a
 * vendor's plugin that brings its own tuner. */
#include <stdint.h>
#include <stddef.h>

typedef struct {
    const char *name, *pci_path;
    uint64_t guid;
    int memory_kinds, registers_globally, megabits_per_s, port;
    float latency_us;
    int most_connections, most_receives, offload, offload_version;
} Properties;

static int net_init(void) { return 0; }
static int devices(int *count) { return *count = 1, 0; }
static int properties(int device, Properties *found) {
    *found = (Properties){"adapter", NULL, 1, 1, 0, 100000, 1, 0, 1024, 1, 0, 0};
    return 0;
}

void *ncclNetPlugin_v8[19] = {"vendor", net_init, devices, properties};
