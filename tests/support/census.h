/* The process's descriptors, threads and memory, for telling what a call has left behind. */
#ifndef TESTS_SUPPORT_CENSUS_H
#define TESTS_SUPPORT_CENSUS_H

#include "support/scratch.h"

typedef struct census {
    int descriptors;
    int pipes;      /* among those */
    uint64_t files; /* a hash of which file each descriptor stands for */
    int threads;
} census;

census census_take(void);

/* The kernel lists a thread for a moment after it has been joined. So this waits a little for their
 * number to fall to `expected`. */
int count_threads(int expected);

uint64_t resident_bytes(void);

/* Fails the test unless the descriptors are the same as `before`, and the threads no more. */
void assert_nothing_left(census before);

#endif
