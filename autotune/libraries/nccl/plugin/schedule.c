#include "schedule.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_CALLS_A_STEP = 1 << 16, MOST_HELD_MS = 120000, ANY_SIZE = 0 };

typedef struct { uint64_t collective, bytes; } Question;

/* What a communicator did since the last step ended. */
typedef struct {
    size_t calls, ruled, strays;
    size_t first_place, last_place;
    /* NCCL's estimate for the calls that a set rules, and for those where it is not the profile. */
    double ruled_us[MAX_SETS], changed_us[MAX_SETS];
} Tally;

struct Schedule {
    Schedule *next;
    int number, is_held;
    uint64_t id, asked;
    size_t nodes, ranks;
    Tally step;
    size_t steady_steps, pattern_length;
    unsigned char *sets; /* One for each step. NULL until the ranks agree. */
    size_t steps, place, matched;
    Question latest[MAX_CALLS_A_STEP], pattern[MAX_CALLS_A_STEP];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Schedule *schedules;
static int made;

Schedule *schedule_start(const Setup *setup) {
    Schedule *schedule = calloc(1, sizeof *schedule);
    if (!schedule) return NULL;
    schedule->id = setup->id;
    schedule->nodes = setup->nodes;
    schedule->ranks = setup->ranks;
    pthread_mutex_lock(&lock);
    schedule->number = made++;
    schedule->next = schedules;
    schedules = schedule;
    pthread_mutex_unlock(&lock);
    return schedule;
}

void schedule_end(Schedule *schedule) {
    if (!schedule) return;
    pthread_mutex_lock(&lock);
    Schedule **link = &schedules;
    while (*link != schedule) link = &(*link)->next;
    *link = schedule->next;
    pthread_mutex_unlock(&lock);
    free(schedule->sets);
    free(schedule);
}

static void tally(Tally *step, const Choice *const choices[MAX_SETS], float estimate_us) {
    const Choice *whole = choices[PROFILE_SET];
    step->calls++;
    if (!whole) return;
    step->ruled++;
    for (int set = 0; set < MAX_SETS; set++) {
        if (choices[set]) step->ruled_us[set] += estimate_us;
        if (!choices[set] || memcmp(choices[set], whole, sizeof *whole) != 0)
            step->changed_us[set] += estimate_us;
    }
}

/* A call that is not the pattern's next, as in an evaluation, keeps the default and the place. */
static int follow(Schedule *schedule, Question asked) {
    Question expected = schedule->pattern[schedule->matched];
    if (schedule->step.calls == 0) schedule->step.first_place = schedule->place;
    schedule->step.last_place = schedule->place;
    if (schedule->place == schedule->steps || asked.collective != expected.collective ||
        (asked.bytes != expected.bytes && expected.bytes != ANY_SIZE)) {
        schedule->step.strays++;
        return DEFAULT_SET;
    }
    int set = schedule->sets[schedule->place];
    if (++schedule->matched == schedule->pattern_length) {
        schedule->matched = 0;
        schedule->place++;
    }
    return set;
}

int schedule_set_for(Schedule *schedule, const Call *call, const Choice *const choices[MAX_SETS],
                     float estimate_us) {
    pthread_mutex_lock(&lock);
    /* Another thread's call must not pass while the ranks agree on where the schedule starts. */
    for (int waited_ms = 0; schedule->is_held; waited_ms++) {
        pthread_mutex_unlock(&lock);
        if (waited_ms == MOST_HELD_MS) return NO_ANSWER;
        usleep(1000);
        pthread_mutex_lock(&lock);
    }
    Question asked = {(uint64_t)call->collective, call->bytes};
    int set = schedule->sets ? follow(schedule, asked) : DEFAULT_SET;
    if (schedule->step.calls < MAX_CALLS_A_STEP) schedule->latest[schedule->step.calls] = asked;
    tally(&schedule->step, choices, estimate_us);
    schedule->asked++;
    pthread_mutex_unlock(&lock);
    return set;
}

/* Steps are steady if they make the same collectives in order. Sizes may follow the batch. */
static void learn_pattern(Schedule *schedule) {
    size_t calls = schedule->step.calls <= MAX_CALLS_A_STEP ? schedule->step.calls : 0;
    int is_same = calls > 0 && calls == schedule->pattern_length;
    for (size_t at = 0; is_same && at < calls; at++) {
        Question *known = &schedule->pattern[at];
        is_same = known->collective == schedule->latest[at].collective;
        if (known->bytes != schedule->latest[at].bytes) known->bytes = ANY_SIZE;
    }
    if (!is_same) memcpy(schedule->pattern, schedule->latest, calls * sizeof(Question));
    schedule->pattern_length = calls;
    schedule->steady_steps = is_same ? schedule->steady_steps + 1 : calls > 0;
}

static uint64_t pattern_hash(const Schedule *schedule) {
    return fnv1a(FNV_OFFSET, schedule->pattern, schedule->pattern_length * sizeof(Question));
}

static void put_times(FILE *file, const char *key, const double times_us[MAX_SETS]) {
    fprintf(file, ", \"%s\": [", key);
    /* As whole numbers, since the job's locale may write a decimal comma. */
    for (int set = 0; set < MAX_SETS; set++)
        fprintf(file, "%s%.0f", set ? ", " : "", times_us[set] * 1e3);
    fputc(']', file);
}

static void put_step(FILE *file, const Schedule *schedule) {
    const Tally *step = &schedule->step;
    fprintf(file,
            "{\"number\": %d, \"id\": %" PRIu64 ", \"nodes\": %zu, \"ranks\": %zu"
            ", \"asked\": %" PRIu64 ", \"calls\": %zu, \"ruled\": %zu",
            schedule->number, schedule->id, schedule->nodes, schedule->ranks, schedule->asked,
            step->calls, step->ruled);
    if (schedule->sets) {
        int is_usual = step->calls == schedule->pattern_length && !step->strays;
        fprintf(file, ", \"usual\": %d, \"places\": [%zu, %zu], \"left\": %zu", is_usual,
                step->first_place, step->last_place, schedule->steps - schedule->place);
    } else {
        fprintf(file, ", \"held\": %d, \"pattern\": %" PRIu64, schedule->is_held,
                schedule->is_held ? pattern_hash(schedule) : 0);
        put_times(file, "ruled_ns", step->ruled_us);
        put_times(file, "changed_ns", step->changed_us);
    }
    fputs("}\n", file);
}

/* End a step, and give a line of JSON for each communicator, which lasts until the next call.
 * Unless `steady_steps` is 0, those that were steady for so long are held until the release. */
EXPORTED const char *autotune_end_step(size_t steady_steps) {
    static char *text;
    size_t bytes;
    pthread_mutex_lock(&lock);
    free(text);
    text = NULL;
    FILE *file = open_memstream(&text, &bytes);
    for (Schedule *each = schedules; file && each; each = each->next) {
        /* The other ranks count on a held one as it was voted, whoever ends a step meanwhile. */
        if (!each->sets && !each->is_held) {
            learn_pattern(each);
            each->is_held = steady_steps && each->steady_steps >= steady_steps;
        }
        put_step(file, each);
        each->step = (Tally){0};
    }
    if (file) fclose(file);
    pthread_mutex_unlock(&lock);
    return text;
}

/* Start a held communicator on a schedule. Gives 0 if there is no memory for it. */
EXPORTED int autotune_follow(int number, const unsigned char *sets, size_t steps) {
    unsigned char *copy = malloc(steps + 1);
    if (!copy) return 0;
    for (size_t at = 0; at < steps; at++) copy[at] = sets[at] < MAX_SETS ? sets[at] : DEFAULT_SET;
    pthread_mutex_lock(&lock);
    Schedule *found = schedules;
    while (found && !(found->number == number && found->is_held && !found->sets))
        found = found->next;
    if (found) {
        found->sets = copy;
        found->steps = steps;
    }
    pthread_mutex_unlock(&lock);
    if (!found) free(copy);
    return 1;
}

EXPORTED void autotune_release(void) {
    pthread_mutex_lock(&lock);
    for (Schedule *each = schedules; each; each = each->next) each->is_held = 0;
    pthread_mutex_unlock(&lock);
}
