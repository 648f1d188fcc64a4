/* A PMPI shim for Open MPI that adds 2 ms to a reduce_scatter_block for each page fault over 40. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define FREE_FAULTS 40
#define FAULT_US 2000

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
    if (costly > 0) usleep(costly * FAULT_US);
    return status;
}
