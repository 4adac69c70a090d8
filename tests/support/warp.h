/* A simulated warp: up to 32 lanes that run as coroutines on one thread, in a seeded random order.
 *
 * Lanes take turns only inside these calls. A misuse that a GPU would answer with a hang or with
 * garbage prints every lane's place, and aborts. As on a GPU, only warp_converge() orders
 * the lanes' memory accesses: ThreadSanitizer reports those that only a vote or shuffle separates.
 */
#ifndef TESTS_SUPPORT_WARP_H
#define TESTS_SUPPORT_WARP_H

#include <stdbool.h>
#include <stdint.h>

#include "headrace/launch.h"

enum {
    WARP_SIZE = 32
};

/* Runs a kernel's CPU form in each of `size` lanes, to their end. `place` is this warp's among
 * those of the grid. */
void warp_run(void (*body)(const void *, hr_thread), const void *arguments, hr_thread place,
              uint32_t size, uint64_t seed);

typedef struct warp_launch {
    const hr_kernel *kernel;
    const void *arguments;
    uint64_t seed; /* of the first warp */
} warp_launch;

/* Takes a warp_launch, and runs its kernel with a full warp for each thread of a CPU context. */
extern const hr_kernel on_warps;

uint32_t warp_size(void);
uint32_t warp_lane(void);

/* Whether `pointer` is in a lane's stack. */
bool warp_is_local(const void *pointer);

/* The lanes that have come to the same instruction, or now and then only some of them. */
uint32_t warp_gather(const char *place);

/* Each waits until all of `lanes` have come to the same `place` with the same `lanes`. */
uint32_t warp_ballot(const char *place, uint32_t lanes, bool condition);
uint32_t warp_shuffle(const char *place, uint32_t lanes, uint32_t value, uint32_t from);
uint32_t warp_match(const char *place, uint32_t lanes, uint64_t value);
void warp_converge(const char *place, uint32_t lanes);

/* Lets the other lanes run. */
void warp_pause(void);

/* Sometimes does so. */
void warp_preempt(void);

#endif
