/* The host's monotonic clock. */
#ifndef HEADRACE_BASE_CLOCK_H
#define HEADRACE_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

enum {
    HR_MICROSECOND = 1000,
    HR_MILLISECOND = 1000 * 1000,
    HR_SECOND = 1000 * 1000 * 1000
};

static inline uint64_t hr_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * HR_SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec hr_timespec(uint64_t nanoseconds) {
    return (struct timespec){(time_t)(nanoseconds / HR_SECOND), (long)(nanoseconds % HR_SECOND)};
}

static inline void hr_sleep(uint64_t nanoseconds) {
    struct timespec length = hr_timespec(nanoseconds);
    nanosleep(&length, NULL);
}

#endif
