/* A PMPI shim that makes chosen allgather algorithms of Open MPI misbehave on the last rank.
 *
 *   SHIM_CRASH, SHIM_HANG, SHIM_WRONG   an algorithm's id
 *   SHIM_CRASH_LATER                    the same, but it passes the data check first
 *   SHIM_LOST_SIGNAL                    raised amid the second size, whatever the algorithm
 *   SHIM_LOST_MARKER                    a folder that is made then, so that it happens once
 *   SHIM_FIRST_S                        a delay for the first call
 *   SHIM_RIVALS                         busy processes that share its core from the first call on
 *   SHIM_WORK_MS                        CPU time for the first call, after which the rivals end
 *   SHIM_DEFAULT_US                     a delay for calls that nothing tunes
 *   SHIM_CHARGE_US                      the same on the counted clock, with no waiting
 *
 * Open MPI's handles are pointers, so one build serves every version, with no mpi.h.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define CALL(name, ...) \
    ((int (*)())dlsym(dlopen(getenv("MPI4PY_LIBMPI"), RTLD_LAZY), name))(__VA_ARGS__)
#define MOST_COMMUNICATORS 256
#define CALLS_BEFORE_LOSS 20

static struct {
    void *handle;
    int algorithm, calls;
    bool is_tuned;
} made[MOST_COMMUNICATORS];
static int count;
int64_t charged_ns;

static void *variable(const char *name) {
    int index;
    void *storage = NULL;
    if (CALL("mca_base_var_find_by_name", name, &index) == 0)
        CALL("mca_base_var_get_value", index, &storage, NULL, NULL);
    return storage;
}

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : -1; }

static void get_lost_once(int send_count) {
    static int first_count, later_calls;
    if (!first_count) first_count = send_count;
    if (send_count == first_count || ++later_calls != CALLS_BEFORE_LOSS) return;
    if (mkdir(getenv("SHIM_LOST_MARKER"), 0700) == 0) raise(setting("SHIM_LOST_SIGNAL"));
}

static void work_among_rivals(int rivals, int work_ms) {
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(sched_getcpu(), &core);
    sched_setaffinity(0, sizeof core, &core);
    pid_t started[rivals];
    for (int n = 0; n < rivals; n++) {
        if ((started[n] = fork())) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        while (true) continue;
    }
    if (work_ms <= 0) return;
    for (clock_t end = clock() + work_ms * (CLOCKS_PER_SEC / 1000); clock() < end;) continue;
    for (int n = 0; n < rivals; n++)
        if (started[n] > 0) kill(started[n], SIGKILL);
}

/* A communicator keeps the settings that it was made with. */
int MPI_Comm_dup(void *comm, void **copy) {
    int status = CALL("PMPI_Comm_dup", comm, copy);
    if (count == MOST_COMMUNICATORS) abort();
    bool uses_rules = *(bool *)variable("coll_tuned_use_dynamic_rules");
    char *rules_path = *(char **)variable("coll_tuned_dynamic_rules_filename");
    made[count].handle = *copy;
    made[count].algorithm = uses_rules ? *(int *)variable("coll_tuned_allgather_algorithm") : 0;
    made[count].is_tuned = made[count].algorithm || (uses_rules && rules_path);
    count++;
    return status;
}

int MPI_Allgather(const void *send, int send_count, void *send_type, void *receive,
                  int receive_count, void *receive_type, void *comm) {
    int rank, size, at = 0;
    while (at < count && made[at].handle != comm) at++;
    CALL("PMPI_Comm_rank", comm, &rank);
    CALL("PMPI_Comm_size", comm, &size);
    bool is_victim = at < count && rank == size - 1;
    if (is_victim) {
        int algorithm = made[at].algorithm;
        if (algorithm == setting("SHIM_CRASH")) raise(SIGKILL);
        if (algorithm == setting("SHIM_CRASH_LATER") && made[at].calls++) raise(SIGKILL);
        while (algorithm == setting("SHIM_HANG")) pause();
        static int calls;
        if (!calls && setting("SHIM_RIVALS") > 0)
            work_among_rivals(setting("SHIM_RIVALS"), setting("SHIM_WORK_MS"));
        if (!calls++ && setting("SHIM_FIRST_S") > 0) sleep(setting("SHIM_FIRST_S"));
        if (setting("SHIM_LOST_SIGNAL") > 0) get_lost_once(send_count);
        if (!made[at].is_tuned && setting("SHIM_DEFAULT_US") > 0)
            usleep(setting("SHIM_DEFAULT_US"));
        if (!made[at].is_tuned && setting("SHIM_CHARGE_US") > 0)
            charged_ns += 1000LL * setting("SHIM_CHARGE_US");
    }
    int status = CALL("PMPI_Allgather", send, send_count, send_type, receive, receive_count,
                      receive_type, comm);
    if (is_victim && made[at].algorithm == setting("SHIM_WRONG")) *(float *)receive += 1;
    return status;
}
