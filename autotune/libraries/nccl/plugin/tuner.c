/* The tuner that NCCL loads. Each rank decides alone, so a decision may depend only on what all
 * ranks share: the rules, the collective, its size and NCCL's table of costs. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "audit.h"
#include "chunk.h"
#include "profiler.h"
#include "quirks.h"
#include "rules.h"
#include "schedule.h"
#include "site_tuner.h"

typedef struct {
    Rules rules;
    SiteTuner site;
    Audit audit;
    Schedule *schedule; /* NULL unless the file has several sets of rules. */
    int64_t nodes, ranks;
    int abi, ll_may_turn_symmetric;
    Choice last_choice[COLLECTIVES]; /* See chunk.h. */
} Communicator;

typedef struct { int algorithm, protocol; } Cell;

/* The measuring worker's controls. A training job never touches them. */
enum { FOLLOW_RULES, IGNORE_RULES, FORCE };
static pthread_mutex_t controls_lock = PTHREAD_MUTEX_INITIALIZER;
static int is_controlled, mode;
static Choice forced;
/* As LastCall in ../worker/plugin.py. */
typedef struct {
    int64_t calls, offered, baseline_algorithm, baseline_protocol, algorithm, protocol, channels,
        applied, nodes, ranks, chunk_percent, used_channels;
} LastCall;
static LastCall last_call = {0, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
static float last_costs[ALGORITHMS * PROTOCOLS];

/* The cheapest cell on offer that fits, with NCCL's own order for ties. ANY where none does. */
static Cell cheapest(const Call *call, int algorithm, int protocol) {
    Cell best = {ANY, ANY};
    const float *least = NULL;
    int last_algorithm = algorithm == ANY ? call->algorithms - 1 : algorithm;
    int last_protocol = protocol == ANY ? call->protocols - 1 : protocol;
    for (int a = algorithm == ANY ? 0 : algorithm; a <= last_algorithm; a++) {
        for (int p = protocol == ANY ? 0 : protocol; p <= last_protocol; p++) {
            const float *cost = offered(call, a, p);
            if (cost && (!least || *cost < *least)) {
                least = cost;
                best = (Cell){a, p};
            }
        }
    }
    return best;
}

/* Since 2.31 NCCL also asks while it weighs symmetric kernels: with an empty table or no pipelined
 * operation, and with one rank's share as the size. The call's own question comes after those.
 * For older versions, see quirks.h. */
static int is_about_a_call(const Call *call) {
    if (call->pipelined == 0) return 0;
    for (int cell = 0; cell < call->algorithms * call->protocols; cell++)
        if (call->costs[cell] >= 0) return 1;
    return 0;
}

static int is_ruled(int collective) { return collective >= 0 && collective < COLLECTIVES; }

/* Without its chunk a choice would be one that was never confirmed. */
static int refuses_chunk(const Communicator *comm, const Choice *choice, int collective) {
    return choice->chunk_percent &&
           (comm->abi < 6 || !chunk_is_safe(choice, collective, comm->nodes, comm->ranks));
}

/* Whether the answer could decide for or against a symmetric kernel, which is left to NCCL. */
static int weighs_symmetric(const Communicator *comm, const Call *call, const Choice *choice) {
    if (!comm->ll_may_turn_symmetric || call->collective < ALLGATHER) return 0;
    return cheapest(call, ANY, ANY).protocol == LL ||
           cheapest(call, choice->algorithm, choice->protocol).protocol == LL;
}

static int is_allowed(const Communicator *comm, const Call *call, const Choice *choice) {
    return !refuses_chunk(comm, choice, call->collective) && !weighs_symmetric(comm, call, choice);
}

static float *least_cost(const Call *call, int algorithm, int protocol) {
    Cell cell = cheapest(call, algorithm, protocol);
    return offered(call, cell.algorithm, cell.protocol);
}

/* Apply a choice if it is on offer. Unless it settles the cell, the site's tuner is asked. */
static int decide(Communicator *comm, const Call *call, const Choice *choice, int *applied) {
    float *cost = NULL;
    *applied = choice && is_allowed(comm, call, choice);
    if (*applied && (choice->algorithm != ANY || choice->protocol != ANY)) {
        cost = least_cost(call, choice->algorithm, choice->protocol);
        *applied = cost != NULL;
    }
    if (cost) *cost = 0;
    int status = cost ? SUCCESS : site_tuner_choose(&comm->site, call);
    if (*applied && choice->channels > 0) *call->channels = choice->channels;
    if (is_ruled(call->collective))
        comm->last_choice[call->collective] = *applied ? *choice : (Choice){0};
    return status;
}

static int follow_rules(Communicator *comm, const Call *call, int *applied) {
    Branch *branch = is_ruled(call->collective) ? rules_branch(&comm->rules, call) : NULL;
    int status = decide(comm, call, branch ? &branch->choice : NULL, applied);
    if (comm->audit.path) {
        audit_count(&comm->audit.calls);
        if (branch) audit_count(*applied ? &branch->hits : &branch->not_offered);
    }
    return status;
}

/* Every set is looked up for every call, so that a decision takes as long under each. */
static int follow_schedule(Communicator *comm, const Call *call) {
    const Choice *choices[MAX_SETS] = {NULL}, **choice = choices;
    for (const Rules *set = &comm->rules; set; set = set->next_set, choice++) {
        const Branch *branch = rules_branch(set, call);
        if (branch && is_allowed(comm, call, &branch->choice) &&
            least_cost(call, branch->choice.algorithm, branch->choice.protocol))
            *choice = &branch->choice;
    }
    int applied, set = schedule_set_for(comm->schedule, call, choices, *least_cost(call, ANY, ANY));
    if (set != NO_ANSWER) return decide(comm, call, choices[set], &applied);
    fputs("autotune: error: this rank never learned whether the others switch rules, so its "
          "call fails. It could otherwise hang the job.\n", stderr);
    return SYSTEM_ERROR;
}

static int follow_controls(Communicator *comm, const Call *call) {
    int64_t on_offer = 0;
    float costs[ALGORITHMS * PROTOCOLS];
    for (int cell = 0; cell < ALGORITHMS * PROTOCOLS; cell++) {
        const float *cost = offered(call, cell / PROTOCOLS, cell % PROTOCOLS);
        if (cost) on_offer |= INT64_C(1) << cell;
        costs[cell] = cost ? *cost : -1;
    }
    Cell baseline = cheapest(call, ANY, ANY);

    pthread_mutex_lock(&controls_lock);
    int applied, is_forced = mode == FORCE && is_ruled(call->collective);
    int status = mode == FOLLOW_RULES ? follow_rules(comm, call, &applied)
                                      : decide(comm, call, is_forced ? &forced : NULL, &applied);
    Cell chosen = cheapest(call, ANY, ANY);
    if (comm->site.tuner) baseline = applied ? (Cell){ANY, ANY} : chosen;
    last_call = (LastCall){last_call.calls + 1, on_offer, baseline.algorithm, baseline.protocol,
                           chosen.algorithm, chosen.protocol, *call->channels, applied,
                           comm->nodes, comm->ranks, 0, 0};
    profiler_forget();
    memcpy(last_costs, costs, sizeof last_costs);
    pthread_mutex_unlock(&controls_lock);
    return status;
}

EXPORTED void autotune_switch(int new_mode, int algorithm, int protocol, int channels) {
    pthread_mutex_lock(&controls_lock);
    mode = new_mode;
    forced = (Choice){algorithm, protocol, channels, 0};
    __atomic_store_n(&is_controlled, 1, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&controls_lock);
}

/* Add a chunk to the choice that was just forced. */
EXPORTED void autotune_switch_chunk(int percent) {
    pthread_mutex_lock(&controls_lock);
    forced.chunk_percent = percent;
    pthread_mutex_unlock(&controls_lock);
}

EXPORTED void autotune_last_call(LastCall *out) {
    pthread_mutex_lock(&controls_lock);
    *out = last_call;
    out->used_channels = profiler_channels();
    pthread_mutex_unlock(&controls_lock);
}

/* NCCL's estimates for the last call, in microseconds, from before any tuner changed them. */
EXPORTED void autotune_last_costs(float out[ALGORITHMS * PROTOCOLS]) {
    pthread_mutex_lock(&controls_lock);
    memcpy(out, last_costs, sizeof last_costs);
    pthread_mutex_unlock(&controls_lock);
}

/* NCCL shows its log only on request, and the reason for a failed start must be seen. */
static void report_failure(const Setup *setup, const char *error) {
    char host[256] = "", rank[32] = "";
    gethostname(host, sizeof host - 1);
    if (launcher_rank() >= 0) snprintf(rank, sizeof rank, ", rank %ld", launcher_rank());
    fprintf(stderr, "autotune: error on %s%s: %s\n", host, rank, error);
    if (setup->log) setup->log(LOG_WARN, ~0ul, __FILE__, __LINE__, "autotune: %s", error);
    audit_failure(setup, error);
}

static void discard(Communicator *comm) {
    schedule_end(comm->schedule);
    rules_free(&comm->rules);
    free(comm);
}

static int start(const Setup *setup, void **context) {
    *context = NULL;
    Communicator *comm = calloc(1, sizeof *comm);
    if (!comm) return SYSTEM_ERROR;
    comm->abi = setup->abi;
    comm->ll_may_turn_symmetric = ll_may_turn_symmetric(setup);
    comm->nodes = (int64_t)setup->nodes;
    comm->ranks = (int64_t)setup->ranks;
    char error[ERROR_BYTES];
    int status = rules_load(&comm->rules, setup, error) ? SUCCESS : INVALID_USAGE;
    if (status == SUCCESS && comm->rules.next_set && !(comm->schedule = schedule_start(setup))) {
        snprintf(error, sizeof error, "out of memory.");
        status = SYSTEM_ERROR;
    }
    if (status == SUCCESS && (status = site_tuner_start(&comm->site, setup)) != SUCCESS)
        snprintf(error, sizeof error,
                 "the site's tuner %.200s failed to start, with status %d. "
                 "NCCL_DEBUG=INFO shows its log.",
                 site_tuner_name(&comm->site), status);
    if (status != SUCCESS) {
        report_failure(setup, error);
        discard(comm);
        return status;
    }
    audit_start(&comm->audit, setup, &comm->rules, site_tuner_name(&comm->site));
    if (setup->log)
        setup->log(LOG_INFO, LOG_INIT_AND_TUNING, __FILE__, __LINE__,
                   "autotune: rules %s, %zu for %zu ranks on %zu nodes; other calls go to %s",
                   comm->rules.hash, comm->rules.count, setup->ranks, setup->nodes,
                   comm->site.tuner ? site_tuner_name(&comm->site) : "NCCL");
    *context = comm;
    return SUCCESS;
}

static int destroy(void *context) {
    Communicator *comm = context;
    if (!comm) return SUCCESS;
    audit_end(&comm->audit);
    int status = site_tuner_stop(&comm->site);
    discard(comm);
    return status;
}

static int init_v3(size_t ranks, size_t nodes, Logger log, void **context) {
    return start(&(Setup){.abi = 3, .ranks = ranks, .nodes = nodes, .log = log}, context);
}

static int init_v4(size_t ranks, size_t nodes, Logger log, void **context) {
    return start(&(Setup){.abi = 4, .ranks = ranks, .nodes = nodes, .log = log}, context);
}

static int init_v5(void **context, uint64_t id, size_t ranks, size_t nodes, Logger log,
                   void *nvlink_domains, void *constants) {
    return start(&(Setup){5, ranks, nodes, log, id, nvlink_domains, constants}, context);
}

static int init_v6(void **context, uint64_t id, size_t ranks, size_t nodes, Logger log,
                   void *nvlink_domains, void *constants) {
    return start(&(Setup){6, ranks, nodes, log, id, nvlink_domains, constants}, context);
}

static int choose_v4(void *context, int collective, size_t bytes, int pipelined, float *costs,
                     int algorithms, int protocols, int registered, int *channels) {
    /* A caller that carries on after a failed start must not get a default on this rank only. */
    if (!context) return INVALID_USAGE;
    Call call = {collective, bytes, pipelined, registered, costs, algorithms, protocols, channels};
    if (!is_about_a_call(&call)) return site_tuner_choose(&((Communicator *)context)->site, &call);
    if (__atomic_load_n(&is_controlled, __ATOMIC_ACQUIRE)) return follow_controls(context, &call);
    if (((Communicator *)context)->schedule && is_ruled(collective))
        return follow_schedule(context, &call);
    int applied;
    return follow_rules(context, &call, &applied);
}

static int choose_v3(void *context, int collective, size_t bytes, int pipelined, float *costs,
                     int algorithms, int protocols, int *channels) {
    return choose_v4(context, collective, bytes, pipelined, costs, algorithms, protocols, 0,
                     channels);
}

static void scale_chunk(size_t *chunk_bytes, int percent) {
    size_t proposed = *chunk_bytes;
    *chunk_bytes = chunk_scaled(proposed, percent);
    if (*chunk_bytes == proposed || !__atomic_load_n(&is_controlled, __ATOMIC_ACQUIRE)) return;
    pthread_mutex_lock(&controls_lock);
    last_call.chunk_percent = percent;
    pthread_mutex_unlock(&controls_lock);
}

static int chunk_v6(void *context, int collective, size_t bytes, int algorithm, int protocol,
                    int channels, size_t *chunk_bytes) {
    Communicator *comm = context;
    if (!comm) return INVALID_USAGE;
    const Choice *ours = is_ruled(collective) ? &comm->last_choice[collective] : NULL;
    if (ours && ours->chunk_percent && ours->algorithm == algorithm && ours->protocol == protocol) {
        scale_chunk(chunk_bytes, ours->chunk_percent);
        return SUCCESS;
    }
    ChunkV6 chunk = comm->site.abi == 6 ? ((const TunerV6 *)comm->site.tuner)->chunk : NULL;
    if (!chunk) return SUCCESS;
    return chunk(comm->site.context, collective, bytes, algorithm, protocol, channels, chunk_bytes);
}

EXPORTED const Tuner ncclTunerPlugin_v3 = {"autotune", {.v2 = init_v3}, {.v3 = choose_v3}, destroy};
EXPORTED const Tuner ncclTunerPlugin_v4 = {"autotune", {.v2 = init_v4}, {.v4 = choose_v4}, destroy};
EXPORTED const Tuner ncclTunerPlugin_v5 = {"autotune", {.v5 = init_v5}, {.v4 = choose_v4}, destroy};
EXPORTED const TunerV6 ncclTunerPlugin_v6 = {
    {"autotune", {.v5 = init_v6}, {.v4 = choose_v4}, destroy}, chunk_v6};
