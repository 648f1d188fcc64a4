/* The rules file, which ../rules.py writes. */
#ifndef AUTOTUNE_RULES_H
#define AUTOTUNE_RULES_H

#include "nccl_abi.h"

enum { ANY = -1, ERROR_BYTES = 1024, MAX_SETS = 8 };

#define FNV_OFFSET UINT64_C(0xcbf29ce484222325)

static inline uint64_t fnv1a(uint64_t hash, const void *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at++)
        hash = (hash ^ ((const unsigned char *)data)[at]) * UINT64_C(0x100000001b3);
    return hash;
}

typedef struct {
    int algorithm, protocol; /* ANY leaves it open. */
    int channels;            /* 0 leaves it open. */
    int chunk_percent;       /* Of NCCL's own chunk. 0 leaves it open. */
} Choice;

typedef struct {
    int is_set; /* Otherwise the call is treated as if it had no rule. */
    Choice choice;
    uint64_t hits, not_offered; /* Counted only for an audit. */
} Branch;

typedef struct {
    uint64_t min_bytes, max_bytes;
    int collective, has_second;
    Branch first, second;
} Rule;

/* One communicator's rules, by collective and then by size. */
typedef struct Rules {
    Rule *all;
    size_t count;
    struct { size_t first, count; } of[COLLECTIVES];
    char hash[17];
    struct Rules *next_set; /* Only `compare --in-job` writes a file with several. */
} Rules;

extern const char *const COLLECTIVE_NAMES[COLLECTIVES];
/* These two start with the name of ANY. */
extern const char *const ALGORITHM_NAMES[1 + ALGORITHMS];
extern const char *const PROTOCOL_NAMES[1 + PROTOCOLS];

/* Check the whole file and keep the rules for this scale. On failure give 0 and fill `error`. */
int rules_load(Rules *rules, const Setup *setup, char error[ERROR_BYTES]);
void rules_free(Rules *rules);

static inline Rule *rules_find(const Rules *rules, int collective, uint64_t bytes) {
    size_t count = rules->of[collective].count;
    if (count == 0) return NULL;
    Rule *rule = rules->all + rules->of[collective].first;
    while (count > 1) {
        size_t half = count / 2;
        rule += rule[half].min_bytes <= bytes ? half : 0;
        count -= half;
    }
    return rule->min_bytes <= bytes && bytes <= rule->max_bytes ? rule : NULL;
}

/* A second choice takes the calls that NCCL offers no more than an average. NULL without a rule. */
static inline Branch *rules_branch(const Rules *rules, const Call *call) {
    Rule *rule = rules_find(rules, call->collective, call->bytes);
    if (!rule) return NULL;
    Branch *branch = rule->has_second && !offers_sum_only(call) ? &rule->second : &rule->first;
    return branch->is_set ? branch : NULL;
}

#endif
