#include "audit.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATH_BYTES = 4096, HOST_BYTES = 256 };

/* The innermost launcher comes first: srun often starts torchrun. */
static const struct Launcher { const char *rank, *world; } LAUNCHERS[] = {
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_NTASKS"},
    {NULL, NULL},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Audit *open_audits;
static pid_t owner;

static long number_in(const char *variable) {
    const char *text = variable ? getenv(variable) : NULL;
    if (!text || !*text || strlen(text) > 9 || text[strspn(text, "0123456789")]) return -1;
    long number = 0;
    while (*text) number = number * 10 + (*text++ - '0');
    return number;
}

static const struct Launcher *launcher(void) {
    const struct Launcher *found = LAUNCHERS;
    while (found->rank && number_in(found->rank) < 0) found++;
    return found;
}

long launcher_rank(void) { return number_in(launcher()->rank); }

long launcher_world(void) { return number_in(launcher()->world); }

static char *record_path(void) {
    const char *folder = getenv("NCCL_AUTOTUNE_AUDIT");
    char *path = folder && *folder ? malloc(PATH_BYTES) : NULL;
    if (!path) return NULL;
    char host[HOST_BYTES] = "";
    gethostname(host, sizeof host - 1);
    /* Containers can share a host name and a process id. */
    snprintf(path, PATH_BYTES, "%s/%s.%ld.%ld.audit.jsonl", folder, host, (long)getpid(),
             launcher_rank());
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0777);
    }
    return path;
}

static void put_text(FILE *file, const char *key, const char *text) {
    fprintf(file, ", \"%s\": \"", key);
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
            fprintf(file, "\\u%04x", (unsigned)*text);
        else
            fputc(*text, file);
    }
    fputc('"', file);
}

/* An audit that cannot be written is no reason to stop a job. */
static void warn_unwritten(const char *path) {
    fprintf(stderr, "autotune: warning: cannot write the audit record %s: %s.\n", path,
            strerror(errno));
}

static FILE *begin_line(const char *path, const char *event, size_t nodes, size_t ranks) {
    FILE *file = fopen(path, "ae");
    if (!file) {
        warn_unwritten(path);
        return NULL;
    }
    char host[HOST_BYTES] = "";
    gethostname(host, sizeof host - 1);
    fprintf(file, "{\"event\": \"%s\"", event);
    put_text(file, "host", host);
    fprintf(file, ", \"pid\": %ld, \"rank\": %ld, \"world\": %ld, \"nodes\": %zu, \"ranks\": %zu",
            (long)getpid(), launcher_rank(), launcher_world(), nodes, ranks);
    return file;
}

static void end_line(FILE *file, const char *path) {
    fputs("}\n", file);
    if (fclose(file) != 0) warn_unwritten(path);
}

static uint64_t counted(const uint64_t *counter) {
    return __atomic_load_n(counter, __ATOMIC_RELAXED);
}

/* A line's choices are written as the profile's rules that they stand for. */
static void put_branch(FILE *file, const Rule *rule, const Branch *branch, int *written) {
    if (!branch->is_set) return;
    const Choice *choice = &branch->choice;
    int is_second = branch == &rule->second;
    fprintf(file,
            "%s{\"collective\": \"%s%s\", \"min_bytes\": %" PRIu64 ", \"max_bytes\": %" PRIu64
            ", \"algorithm\": \"%s\", \"protocol\": \"%s\", \"channels\": %d"
            ", \"chunk_percent\": %d, \"only_sums\": %s"
            ", \"hits\": %" PRIu64 ", \"not_offered\": %" PRIu64 "}",
            (*written)++ ? ", " : "", COLLECTIVE_NAMES[rule->collective], is_second ? "_avg" : "",
            rule->min_bytes, rule->max_bytes, ALGORITHM_NAMES[1 + choice->algorithm],
            PROTOCOL_NAMES[1 + choice->protocol], choice->channels, choice->chunk_percent,
            rule->has_second && !is_second ? "true" : "false", counted(&branch->hits),
            counted(&branch->not_offered));
}

static void write_hits(const Audit *audit) {
    FILE *file = begin_line(audit->path, "end", audit->nodes, audit->ranks);
    if (!file) return;
    fprintf(file, ", \"calls\": %" PRIu64 ", \"rules\": [", counted(&audit->calls));
    int written = 0;
    for (size_t index = 0; index < audit->rules->count; index++) {
        const Rule *rule = &audit->rules->all[index];
        put_branch(file, rule, &rule->first, &written);
        put_branch(file, rule, &rule->second, &written);
    }
    fputc(']', file);
    end_line(file, audit->path);
}

void audit_failure(const Setup *setup, const char *error) {
    char *path = record_path();
    if (!path) return;
    pthread_mutex_lock(&lock);
    FILE *file = begin_line(path, "failure", setup->nodes, setup->ranks);
    if (file) {
        put_text(file, "error", error);
        end_line(file, path);
    }
    pthread_mutex_unlock(&lock);
    free(path);
}

void audit_start(Audit *audit, const Setup *setup, const Rules *rules, const char *site_tuner) {
    *audit = (Audit){
        .path = record_path(), .rules = rules, .ranks = setup->ranks, .nodes = setup->nodes};
    if (!audit->path) return;
    pthread_mutex_lock(&lock);
    audit->next = owner == getpid() ? open_audits : NULL;
    open_audits = audit;
    owner = getpid();
    FILE *file = begin_line(audit->path, "start", setup->nodes, setup->ranks);
    if (file) {
        put_text(file, "hash", rules->hash);
        put_text(file, "site_tuner", site_tuner);
        end_line(file, audit->path);
    }
    pthread_mutex_unlock(&lock);
}

void audit_end(Audit *audit) {
    if (!audit->path) return;
    /* A forked child, such as a data loader, must not report its parent's calls. */
    if (owner == getpid()) {
        pthread_mutex_lock(&lock);
        Audit **link = &open_audits;
        while (*link && *link != audit) link = &(*link)->next;
        if (*link) {
            *link = audit->next;
            write_hits(audit);
        }
        pthread_mutex_unlock(&lock);
    }
    free(audit->path);
}

/* Many jobs exit without destroying their communicators. */
__attribute__((destructor)) static void end_open_audits(void) {
    if (owner != getpid()) return;
    pthread_mutex_lock(&lock);
    for (; open_audits; open_audits = open_audits->next) write_hits(open_audits);
    pthread_mutex_unlock(&lock);
}
