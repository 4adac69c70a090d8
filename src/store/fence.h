/* A time after which a writer must not reach a store, as another may have taken it over. A back end
 * that can hold writes back, or send them again, must keep to it. */
#ifndef HEADRACE_STORE_FENCE_H
#define HEADRACE_STORE_FENCE_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"

typedef struct hr_fence {
    _Atomic uint64_t until; /* on hr_fence_now()'s clock. Its owner may move it on at any time. */
    atomic_uint transit_ms; /* how long a network may try to deliver what was sent in time */
    /* Writes that start from the first byte to before the second pass even a closed fence. */
    uint64_t gap_start;
    uint64_t gap_end;
} hr_fence;

/* Unlike hr_now(), this goes on while the host is suspended. */
static inline uint64_t hr_fence_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * HR_SECOND + (uint64_t)now.tv_nsec;
}

static inline bool hr_fence_is_closed(const hr_fence *fence) {
    return hr_fence_now() >= atomic_load_explicit(&fence->until, memory_order_relaxed);
}

/* Whether a write at `offset` must not be sent now. `fence` may be NULL. */
static inline bool hr_fence_stops(const hr_fence *fence, uint64_t offset) {
    return fence && (offset < fence->gap_start || offset >= fence->gap_end) &&
           hr_fence_is_closed(fence);
}

#endif
