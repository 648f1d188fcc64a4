#include "log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { GROWTH_BYTES = 256 << 10, BYTES_FOR_GROUPS = 4 << 20 };

struct settings {
    int32_t most_calls;
    char expected[]; /* Variables, each as NAME\0value\0. */
};

struct header *header;
bool log_is_full;
static size_t reserved_bytes, most_bytes;
static int descriptor, calls_left;

static int64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

int64_t now_ns(void) { return read_clock(CLOCK_MONOTONIC); }

static const char *beside_shim(char *path, const char *name) {
    const char *own = file_of(&header), *slash = strrchr(own, '/');
    snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - own) : 0, own, name);
    return path;
}

void warn_once(const char *problem, const char *detail) {
    char path[PATH_MAX];
    int mark = open(beside_shim(path, "mpi-shim.warned"), O_CREAT | O_EXCL | O_WRONLY, 0666);
    if (mark >= 0) close(mark);
    else if (errno == EEXIST) return;
    fprintf(stderr, "warning: autotune trace: %s: %s. The job goes on.\n", problem, detail);
}

/* A write to a mapped hole on a full disk would kill the job, so the space is taken beforehand.
 * Writing zeros makes the page faults that follow four times cheaper than posix_fallocate does. */
static bool reserve(size_t bytes) {
    static char zeros[GROWTH_BYTES];
    while (reserved_bytes < bytes) {
        ssize_t written = pwrite(descriptor, zeros, sizeof zeros, reserved_bytes);
        if (written <= 0) {
            warn_once("cannot record more MPI calls in its folder", strerror(errno));
            return false;
        }
        reserved_bytes += written;
    }
    return true;
}

static int first_lacking(const char *name, const char *end) {
    for (int number = 1; name < end; number++) {
        const char *expected = name + strlen(name) + 1, *found = getenv(name);
        if (!found || strcmp(found, expected)) return number;
        name = expected + strlen(expected) + 1;
    }
    return 0;
}

static void create(const struct settings *settings, size_t settings_bytes, int rank, int world) {
    char host[sizeof header->host] = "", name[sizeof host + 64], path[PATH_MAX];
    gethostname(host, sizeof host - 1);
    /* Containers share host names and process numbers, and a script may start MPI many times. */
    snprintf(name, sizeof name, "%s.%d.%d.%lld.calls", host, getpid(), rank, (long long)now_ns());
    calls_left = settings->most_calls;
    most_bytes = sizeof *header + calls_left * sizeof(struct entry) + BYTES_FOR_GROUPS;
    /* It stays open, since closing it as the process ends is what sends the pages to NFS. */
    descriptor = open(beside_shim(path, name), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
    struct header *mapped = MAP_FAILED;
    if (descriptor >= 0)
        mapped = mmap(NULL, most_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (mapped == MAP_FAILED) warn_once("cannot map a file in its folder", strerror(errno));
    if (mapped == MAP_FAILED || !reserve(sizeof *header)) {
        unlink(path);
        return;
    }
    mapped->rank = rank;
    mapped->world = world;
    mapped->lacking = first_lacking(settings->expected, (const char *)settings + settings_bytes);
    memcpy(mapped->host, host, sizeof host);
    mapped->start_ns = now_ns();
    mapped->clock_offset_ns = read_clock(CLOCK_REALTIME) - now_ns();
    header = mapped;
}

/* The file is the one that the Python tracers read, with a digit for each rank. */
static bool is_chosen(int rank) {
    char path[PATH_MAX], mark = '0';
    int file = open(beside_shim(path, "only-ranks"), O_RDONLY | O_CLOEXEC);
    if (file < 0) return true;
    bool is_marked = pread(file, &mark, 1, rank) == 1 && mark == '1';
    close(file);
    return is_marked;
}

void open_log(int rank, int world) {
    char path[PATH_MAX];
    if (!is_chosen(rank)) return;
    int file = open(beside_shim(path, "mpi-shim.settings"), O_RDONLY | O_CLOEXEC);
    if (file < 0) return; /* The trace is over, and this process has outlived it. */
    off_t bytes = lseek(file, 0, SEEK_END);
    struct settings *settings = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (settings == MAP_FAILED) return;
    create(settings, bytes, rank, world);
    munmap(settings, bytes);
}

void append(const struct entry *entry, const void *payload, size_t payload_bytes) {
    size_t start = sizeof *header + header->used_bytes;
    size_t end = start + sizeof *entry * (1 + (payload_bytes + sizeof *entry - 1) / sizeof *entry);
    if (log_is_full || !calls_left || end > most_bytes || !reserve(end)) {
        __atomic_store_n(&log_is_full, true, __ATOMIC_RELAXED);
        header->lost_calls += entry->function != 0;
        return;
    }
    struct entry *place = (struct entry *)((char *)header + start);
    *place = *entry;
    if (payload_bytes) memcpy(place + 1, payload, payload_bytes);
    __atomic_store_n(&header->used_bytes, end - sizeof *header, __ATOMIC_RELEASE);
    calls_left -= entry->function != 0;
}
