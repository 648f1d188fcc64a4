/* A PMPI shim for Open MPI that charges the counted clock 2 ms for each page fault over 40
 * in a reduce_scatter_block. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/resource.h>

#define FREE_FAULTS 40
#define FAULT_NS 2000000

int64_t charged_ns;

static long faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

int MPI_Reduce_scatter_block(const void *send, void *receive, int count, void *type, void *op,
                             void *comm) {
    static int (*call)(const void *, void *, int, void *, void *, void *);
    if (!call)
        call = dlsym(dlopen(getenv("MPI4PY_LIBMPI"), RTLD_LAZY), "PMPI_Reduce_scatter_block");
    long before = faults();
    int status = call(send, receive, count, type, op, comm);
    long costly = faults() - before - FREE_FAULTS;
    if (costly > 0) charged_ns += costly * FAULT_NS;
    return status;
}
