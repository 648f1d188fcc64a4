/* What `autotune trace` gets from the profiler: a file of JSON lines for each process.
 * workloads/tracing/nccl_records.py reads it and describes it. */
#ifndef AUTOTUNE_CALL_LOG_H
#define AUTOTUNE_CALL_LOG_H

#include <stddef.h>
#include <stdint.h>

/* Gives the communicator's number, or -1 if this process is not traced. */
int call_log_communicator(uint64_t id, int nodes, int ranks, int rank);
/* The texts are NCCL's own. Where it does not say what ran, those three are empty or 0. */
void call_log_call(int communicator, const char *function, size_t count, const char *type,
                   const char *algorithm, const char *protocol, int channels);

#endif
