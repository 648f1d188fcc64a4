/* One file of JSON lines per process, which ../audit.py reads. */
#ifndef AUTOTUNE_AUDIT_H
#define AUTOTUNE_AUDIT_H

#include "rules.h"

typedef struct Audit {
    char *path; /* NULL where no audit is wanted. */
    const Rules *rules;
    size_t ranks, nodes;
    uint64_t calls;
    struct Audit *next;
} Audit;

void audit_failure(const Setup *setup, const char *error);
void audit_start(Audit *audit, const Setup *setup, const Rules *rules, const char *site_tuner);
void audit_end(Audit *audit);

/* The rank that the launcher gave this process, or -1. NCCL tells a tuner none. */
long launcher_rank(void);
long launcher_world(void);

static inline void audit_count(uint64_t *counter) {
    __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

#endif
