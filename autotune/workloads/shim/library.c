#include "library.h"

#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

FIRST_VERSION_OF(dlclose);

enum { MPICH_WORLD = 0x44000000, MPICH_BUILTIN_KIND = 1, OPEN_MPI_LAST_OP = 14 };

struct library mpi;
static int (*op_to_fortran)(word);

const char *file_of(const void *address) {
    Dl_info found;
    return dladdr(address, &found) ? found.dli_fname : NULL;
}

struct search {
    int skip;
    char path[PATH_MAX];
};

static int copy_path(struct dl_phdr_info *file, size_t size, void *data) {
    struct search *search = data;
    (void)size;
    if (search->skip--) return 0;
    snprintf(search->path, sizeof search->path, "%s", file->dlpi_name);
    return 1;
}

void *next_function(const char *name) {
    void *found = dlsym(RTLD_NEXT, name);
    /* Python and other hosts of plugins load their MPI privately, out of RTLD_NEXT's reach. */
    for (int position = 0; !found; position++) {
        struct search search = {.skip = position};
        if (!dl_iterate_phdr(copy_path, &search)) break;
        void *file = search.path[0] ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        void *symbol = file ? dlsym(file, name) : NULL;
        if (symbol && file_of(symbol) != file_of(&mpi)) found = symbol;
        else if (file) dlclose(file);
    }
    return found;
}

bool bind_library(void *function) {
    void *file = function ? dlopen(file_of(function), RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!file) return false;
#define BIND(name) (mpi.name = dlsym(file, "PMPI_" #name))
    if (!(BIND(Comm_rank) && BIND(Comm_size) && BIND(Comm_remote_size) && BIND(Comm_test_inter) &&
          BIND(Comm_group) && BIND(Group_translate_ranks) && BIND(Group_free) &&
          BIND(Op_commutative) && BIND(Type_get_name) && BIND(Type_size_x)))
        return false;
    /* Each mpi.h names one of these symbols. A layer over such an MPI has its own ABI. */
    if (file_of(dlsym(file, "ompi_mpi_comm_world")) == file_of(function)) {
        word (*comm_from_fortran)(int) = dlsym(file, "PMPI_Comm_f2c");
        op_to_fortran = dlsym(file, "PMPI_Op_c2f");
        if (!comm_from_fortran || !op_to_fortran) return false;
        /* The symbol's address will not do, since a program may hold the copy that counts. */
        mpi.world = comm_from_fortran(0);
        mpi.in_place = 1;
    } else if (file_of(dlsym(file, "MPIR_Dup_fn")) == file_of(function)) {
        mpi.has_int_handles = true;
        mpi.world = MPICH_WORLD;
        mpi.in_place = -1;
    }
    return mpi.world;
}

bool is_predefined_op(word op) {
    return mpi.has_int_handles ? op >> 30 == MPICH_BUILTIN_KIND
                               : op_to_fortran(op) <= OPEN_MPI_LAST_OP;
}

bool name_predefined_type(word type, char name[MOST_NAME_BYTES]) {
    int length;
    if (mpi.has_int_handles && type >> 30 != MPICH_BUILTIN_KIND) return false;
    if (mpi.Type_get_name(type, name, &length) || strncmp(name, "MPI_", 4)) return false;
    /* A program may give its types any name, but they lie on the heap. */
    return mpi.has_int_handles || file_of((void *)type);
}
