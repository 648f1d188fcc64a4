#include "loader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "site_tuner.h"

enum { NAME_BYTES = 4096, OLDEST_ABI = 2 };

/* Libraries are never closed: a tuner may keep threads and state between communicators. */
static void *open_library(const char *name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }

/* NCCL tries a name as it is given, and then as a suffix. */
static void *open_plugin(const char *kind, const char *name) {
    char suffixed[NAME_BYTES + 32];
    snprintf(suffixed, sizeof suffixed, "libnccl-%s-%s.so", kind, name);
    void *library = open_library(name);
    return library ? library : open_library(suffixed);
}

static int is_ours(void *library) { return library && dlsym(library, "autotune_last_call"); }

static void *open_net_plugin(void) {
    const char *listed = getenv("NCCL_NET_PLUGIN");
    if (!listed || !*listed) return open_library("libnccl-net.so");
    char names[NAME_BYTES], *rest;
    snprintf(names, sizeof names, "%s", listed);
    for (char *name = strtok_r(names, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        void *library = strcasecmp(name, "none") == 0 ? NULL : open_plugin("net", name);
        if (library) return library;
    }
    return NULL;
}

static void *open_site_library(const Setup *setup) {
    Logger log = setup->log;
    const char *name = getenv("NCCL_AUTOTUNE_NEXT");
    int is_named = name && *name;
    int is_none = is_named && strcasecmp(name, "none") == 0;
    /* To an older NCCL that is just a missing file, so it goes on to the network plugin. */
    if (is_none && setup->abi >= ABI_OF_2_28) return NULL;
    void *library = is_named ? open_plugin("tuner", name) : NULL;
    if (is_named && !is_none && !library && log)
        log(LOG_WARN, ~0ul, __FILE__, __LINE__, "autotune: cannot load the site's tuner %s", name);
    if (!is_named || is_ours(library)) library = open_library("libnccl-tuner.so");
    if (!library || is_ours(library)) library = open_net_plugin();
    return is_ours(library) ? NULL : library;
}

static int profiler_in_file(const char *path, char *name, size_t bytes) {
    static const char KEY[] = "NCCL_PROFILER_PLUGIN=";
    FILE *file = fopen(path, "re");
    char line[NAME_BYTES];
    int is_set = 0;
    while (file && !is_set && fgets(line, sizeof line, file))
        is_set = strncmp(line, KEY, strlen(KEY)) == 0;
    if (file) fclose(file);
    const char *value = line + strlen(KEY);
    if (is_set && strncasecmp(value, "none", 4) != 0)
        snprintf(name, bytes, "%.*s", (int)strcspn(value, "\n"), value);
    return is_set;
}

void site_profiler(char *name, size_t bytes) {
    const char *named = getenv("NCCL_CONF_FILE"), *home = getenv("HOME");
    char in_home[NAME_BYTES];
    snprintf(in_home, sizeof in_home, "%s/.nccl.conf", home ? home : "");
    if (profiler_in_file(named && *named ? named : in_home, name, bytes)) return;
    if (profiler_in_file("/etc/nccl.conf", name, bytes)) return;
    void *library = open_library("libnccl-profiler.so");
    if (!library) library = open_net_plugin();
    for (int abi = 1; library && !is_ours(library) && abi < 20; abi++) {
        char symbol[32];
        snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", abi);
        Dl_info found;
        void *profiler = dlsym(library, symbol);
        if (profiler && dladdr(profiler, &found)) snprintf(name, bytes, "%s", found.dli_fname);
    }
}

int site_tuner_start(SiteTuner *site, const Setup *setup) {
    void *library = open_site_library(setup);
    /* NCCL calls us through the newest version that it knows, and would load no newer tuner. */
    for (int abi = setup->abi; library && abi >= OLDEST_ABI; abi--) {
        char symbol[32];
        snprintf(symbol, sizeof symbol, "ncclTunerPlugin_v%d", abi);
        const Tuner *tuner = dlsym(library, symbol);
        if (!tuner) continue;
        *site = (SiteTuner){.tuner = tuner, .abi = abi};
        if (abi < 5) return tuner->init.v2(setup->ranks, setup->nodes, setup->log, &site->context);
        return tuner->init.v5(&site->context, setup->id, setup->ranks, setup->nodes, setup->log,
                              setup->nvlink_domains, setup->constants);
    }
    return SUCCESS;
}

/* A v2 tuner names a pair, which counts only if it is on offer. */
static int choose_v2(const SiteTuner *site, const Call *call) {
    int algorithm = -1, protocol = -1;
    int has_collnet = offered(call, COLLNET_CHAIN, SIMPLE) != NULL;
    int has_nvls = offered(call, NVLS, SIMPLE) || offered(call, NVLS_TREE, SIMPLE);
    int status =
        site->tuner->choose.v2(site->context, call->collective, call->bytes, has_collnet, has_nvls,
                               call->pipelined, &algorithm, &protocol, call->channels);
    float *cost = offered(call, algorithm, protocol);
    if (status == SUCCESS && cost) *cost = 0;
    return status;
}

int site_tuner_choose(const SiteTuner *site, const Call *call) {
    if (!site->tuner) return SUCCESS;
    if (site->abi == 2) return choose_v2(site, call);
    if (site->abi == 3)
        return site->tuner->choose.v3(site->context, call->collective, call->bytes,
                                      call->pipelined, call->costs, call->algorithms,
                                      call->protocols, call->channels);
    return site->tuner->choose.v4(site->context, call->collective, call->bytes, call->pipelined,
                                  call->costs, call->algorithms, call->protocols, call->registered,
                                  call->channels);
}

int site_tuner_stop(const SiteTuner *site) {
    return site->tuner && site->tuner->destroy ? site->tuner->destroy(site->context) : SUCCESS;
}
