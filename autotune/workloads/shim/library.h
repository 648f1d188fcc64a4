/* The process's MPI, found at run time and used without its mpi.h. */
#ifndef AUTOTUNE_LIBRARY_H
#define AUTOTUNE_LIBRARY_H

#include "../../libraries/nccl/plugin/loader.h"

#include <stdbool.h>
#include <stdint.h>

/* Any argument of an MPI function. An int, such as MPICH's handles, fills only its lower half. */
typedef intptr_t word;

enum { MOST_NAME_BYTES = 256 };

extern struct library {
    bool has_int_handles;
    word world, in_place;
    int (*Comm_rank)(word, int *);
    int (*Comm_size)(word, int *);
    int (*Comm_remote_size)(word, int *);
    int (*Comm_test_inter)(word, int *);
    int (*Comm_group)(word, word *);
    int (*Group_translate_ranks)(word, int, const int *, word, int *);
    int (*Group_free)(word *);
    int (*Op_commutative)(word, int *);
    int (*Type_get_name)(word, char *, int *);
    int (*Type_size_x)(word, int64_t *);
} mpi;

/* The function that a call would have reached without the shim, or NULL. */
void *next_function(const char *name);
/* The path of the loaded file that holds an address, or NULL. */
const char *file_of(const void *address);
/* Fills `mpi` from the library of `function`, after MPI_Init. False if its ABI is not known. */
bool bind_library(void *function);
bool is_predefined_op(word op);
/* Gives its name if a type is the library's own, and so never freed. */
bool name_predefined_type(word type, char name[MOST_NAME_BYTES]);

static inline word handle(word argument) {
    return mpi.has_int_handles ? (word)(uint32_t)argument : argument;
}

/* From an array of handles, or through a pointer to one. */
static inline word handle_at(word array, int index) {
    return mpi.has_int_handles ? ((uint32_t *)array)[index] : ((word *)array)[index];
}

#endif
