/* The tuner that NCCL would have loaded without us. It gets every call that has no rule.
 *
 * NCCL_AUTOTUNE_NEXT names it. Unset, it is libnccl-tuner.so, and then the network plugin's. `none`
 * means what it does to NCCL: no tuner from 2.28, and before that still the network plugin's. Its
 * ABI may be any from v2 up to the newest that the running NCCL knows. */
#ifndef AUTOTUNE_SITE_TUNER_H
#define AUTOTUNE_SITE_TUNER_H

#include "nccl_abi.h"

typedef struct {
    const Tuner *tuner; /* NULL where the site has none. */
    int abi;
    void *context;
} SiteTuner;

/* Each gives the tuner's own status, as NCCL would have seen it. */
int site_tuner_start(SiteTuner *site, const Setup *setup);
int site_tuner_choose(const SiteTuner *site, const Call *call);
int site_tuner_stop(const SiteTuner *site);

static inline const char *site_tuner_name(const SiteTuner *site) {
    return !site->tuner ? "" : site->tuner->name ? site->tuner->name : "unnamed";
}

/* Names the profiler that NCCL would load if NCCL_PROFILER_PLUGIN were not set, if any. */
void site_profiler(char *name, size_t bytes);

#endif
