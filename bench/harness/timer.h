/* Wall time, and the CPU time of the whole process, over one interval. */
#ifndef BENCH_HARNESS_TIMER_H
#define BENCH_HARNESS_TIMER_H

#include <time.h>

struct timer {
    double seconds;
    double cpu_seconds;
};

static inline double timer_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline void timer_start(struct timer *timer) {
    timer->cpu_seconds = timer_clock(CLOCK_PROCESS_CPUTIME_ID);
    timer->seconds = timer_clock(CLOCK_MONOTONIC);
}

static inline void timer_stop(struct timer *timer) {
    timer->seconds = timer_clock(CLOCK_MONOTONIC) - timer->seconds;
    timer->cpu_seconds = timer_clock(CLOCK_PROCESS_CPUTIME_ID) - timer->cpu_seconds;
}

#endif
