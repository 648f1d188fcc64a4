/* `compare --in-job`: a communicator takes turns with several sets of rules.
 *
 * Its place in the schedule follows from the questions that NCCL asks about it, and from nothing
 * else: it moves on each time that one step's calls have come by in order. All members are asked
 * the same questions, so they switch at the same call, whatever their clocks, threads and counts of
 * steps do. ../../../workloads/tracer/switching.py gives the schedule, once all ranks agree. */
#ifndef AUTOTUNE_SCHEDULE_H
#define AUTOTUNE_SCHEDULE_H

#include "rules.h"

enum { DEFAULT_SET = 0, PROFILE_SET = 1, NO_ANSWER = -1 };

typedef struct Schedule Schedule;

Schedule *schedule_start(const Setup *setup);
void schedule_end(Schedule *schedule);

/* The set that decides a call. `choices` has what each would apply, or NULL. */
int schedule_set_for(Schedule *schedule, const Call *call, const Choice *const choices[MAX_SETS],
                     float estimate_us);

#endif
