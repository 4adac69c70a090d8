/* There is no lock here, since a child of fork() could find it taken. */
#include "backend/ram/allowance.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "base/host.h"

enum {
    LOOK_INTERVAL = 5 * HR_MILLISECOND
};

static _Atomic int64_t held;
static _Atomic int64_t available; /* at the last look, less what has been taken since */
static _Atomic uint64_t looked;

uint64_t hr_allowance_available(void) {
    uint64_t now = hr_now();
    if (now - atomic_load_explicit(&looked, memory_order_acquire) >= LOOK_INTERVAL) {
        atomic_store_explicit(&available, (int64_t)hr_memory_available(), memory_order_relaxed);
        /* Pairs with the acquire above: a thread that skips the look must see what it found. */
        atomic_store_explicit(&looked, now, memory_order_release);
    }
    int64_t bytes = atomic_load_explicit(&available, memory_order_relaxed);
    return bytes > 0 ? (uint64_t)bytes : 0;
}

bool hr_allowance_take(uint64_t bytes) {
    if ((uint64_t)atomic_load_explicit(&held, memory_order_relaxed) + 2 * bytes >
        hr_allowance_available())
        return false;
    atomic_fetch_add_explicit(&held, (int64_t)bytes, memory_order_relaxed);
    atomic_fetch_sub_explicit(&available, (int64_t)bytes, memory_order_relaxed);
    return true;
}

void hr_allowance_return(uint64_t bytes) {
    atomic_fetch_sub_explicit(&held, (int64_t)bytes, memory_order_relaxed);
    atomic_fetch_add_explicit(&available, (int64_t)bytes, memory_order_relaxed);
}

bool hr_allowance_exceeded(void) {
    uint64_t bytes = (uint64_t)atomic_load_explicit(&held, memory_order_relaxed);
    return bytes && bytes / 2 > hr_allowance_available();
}
