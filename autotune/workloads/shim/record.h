/* What a call's arguments say. */
#ifndef AUTOTUNE_RECORD_H
#define AUTOTUNE_RECORD_H

#include "log.h"

/* Whether a count is of the whole buffer or of one rank's block, and who holds all the blocks. */
enum layout { WHOLE, BLOCKS, ALL_GATHER, ROOT_GATHERS, ROOT_SCATTERS };

struct function {
    const char *name, *symbol;
    /* A letter for each argument. In lower case for what is sent, in upper for what is received:
     * b buffer, c count, v counts, d displacements, t type, w types.
     * Then o operation, r root, m communicator and q request. */
    const char *arguments;
    enum layout layout;
    bool has_large_counts;
    uint8_t number; /* In the record, from its first call on. */
    uint8_t places['z' - 'A']; /* Of each letter among the arguments, from 1. */
    void *next, *next_plain; /* The latter stands in for a large form that the library lacks. */
};

void start_recording(void);
/* Before a communicator is freed, since MPI hands its handle out again. */
void forget_group(word comm);
/* For a call that has succeeded, so that its handles are valid. The arguments follow a 0. */
void record(struct function *function, const word *arguments, int64_t start_ns, int64_t end_ns);

#endif
