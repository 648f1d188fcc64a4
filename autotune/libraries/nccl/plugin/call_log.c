#include "loader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "audit.h"
#include "call_log.h"
#include "site_tuner.h"

enum { MOST_LINES = 100000, LINE_BYTES = 1024, PATH_BYTES = 4096, NAME_BYTES = 256 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner;
static int file = -1, communicators, lines_left;

/* Unbuffered, since jobs get killed. Appending keeps the lines of several threads whole. */
__attribute__((format(printf, 1, 2))) static void put_line(const char *format, ...) {
    if (__atomic_load_n(&lines_left, __ATOMIC_RELAXED) < 0) return;
    int left = __atomic_fetch_sub(&lines_left, 1, __ATOMIC_RELAXED);
    char line[LINE_BYTES] = "{\"cut\": true}\n";
    va_list arguments;
    va_start(arguments, format);
    if (left > 0) vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (left < 0 || write(file, line, strlen(line)) == (ssize_t)strlen(line)) return;
    __atomic_store_n(&lines_left, -1, __ATOMIC_RELAXED);
    fputs("autotune: warning: the trace of NCCL's calls ends early. Is its disk full?\n", stderr);
}

/* Makes a name safe in a path and in JSON. */
static char *plain(char *name, const char *unwanted) {
    for (char *at = name; *at; at++)
        if (*at < ' ' || *at > '~' || strchr(unwanted, *at)) *at = '_';
    return name;
}

/* Where a process may hold several ranks, the launcher's number says nothing, and all record. */
static int is_wanted(const char *folder, int ranks) {
    char path[PATH_BYTES], mark = '0';
    snprintf(path, sizeof path, "%s/only-ranks", folder);
    int marks = launcher_world() >= ranks ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (marks < 0) return 1;
    int is_marked = pread(marks, &mark, 1, launcher_rank()) == 1 && mark == '1';
    close(marks);
    return is_marked;
}

static void begin(const char *folder) {
    char path[PATH_BYTES], host[NAME_BYTES] = "", displaced[NAME_BYTES] = "";
    gethostname(host, sizeof host - 1);
    /* Containers can share a host name and a process id. */
    snprintf(path, sizeof path, "%s/nccl.%s.%ld.%ld.jsonl", folder, plain(host, "\"\\/"),
             (long)owner, launcher_rank() < 0 ? 0 : launcher_rank());
    file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
    if (file < 0) {
        fprintf(stderr, "autotune: warning: cannot write %s: %s.\n", path, strerror(errno));
        return;
    }
    __atomic_store_n(&lines_left, MOST_LINES, __ATOMIC_RELAXED);
    site_profiler(displaced, sizeof displaced);
    put_line("{\"autotune_nccl_trace\": 1, \"host\": \"%s\", \"rank\": %ld, \"world\": %ld, "
             "\"displaced\": \"%s\"}\n",
             host, launcher_rank(), launcher_world(), plain(displaced, "\"\\"));
}

/* NCCL starts a communicator with its GPU current, and has loaded the driver by then. */
static int current_gpu(void) {
    int (*get)(int *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "cuCtxGetDevice");
    int gpu;
    return get && get(&gpu) == 0 ? gpu : -1;
}

int call_log_communicator(uint64_t id, int nodes, int ranks, int rank) {
    const char *folder = getenv("NCCL_AUTOTUNE_TRACE");
    if (!folder || !*folder) return -1;
    pthread_mutex_lock(&lock);
    if (owner != getpid()) {
        owner = getpid(), file = -1, communicators = 0;
        if (is_wanted(folder, ranks)) begin(folder);
    }
    int number = file < 0 ? -1 : communicators++;
    if (number >= 0)
        put_line("{\"id\": \"0x%" PRIx64 "\", \"rank\": %d, \"ranks\": %d, \"nodes\": %d, "
                 "\"gpu\": %d}\n", id, rank, ranks, nodes, current_gpu());
    pthread_mutex_unlock(&lock);
    return number;
}

static const char *text(const char *given) { return given ? given : ""; }

void call_log_call(int communicator, const char *function, size_t count, const char *type,
                   const char *algorithm, const char *protocol, int channels) {
    put_line("[%d,\"%.40s\",%zu,\"%.40s\",\"%.40s\",\"%.40s\",%d]\n", communicator, text(function),
             count, text(type), text(algorithm), text(protocol), channels);
}
