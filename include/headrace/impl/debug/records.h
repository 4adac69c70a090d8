/* The debug build's table of holds and waits. A thread's records lie in a short run of the table,
 * which its number chooses. Everything here is one lane's work, and waits for nothing. */
#ifndef HEADRACE_IMPL_DEBUG_RECORDS_H
#define HEADRACE_IMPL_DEBUG_RECORDS_H

#include "../cache/table.h"

#ifndef HR_DEBUG_RECORDS
#define HR_DEBUG_RECORDS 65536
#endif

typedef enum hr_debug_kind {
    HR_DEBUG_NOTHING,
    /* Holds. */
    HR_DEBUG_PIN,
    HR_DEBUG_BUFFER,
    /* Waits for holders. */
    HR_DEBUG_SET,
    HR_DEBUG_GUESTS,
    /* Waits for a store. */
    HR_DEBUG_LINE_FILL,
    HR_DEBUG_BUFFER_FILL,
    HR_DEBUG_REQUEST,
    HR_DEBUG_GROUP
} hr_debug_kind;

typedef struct hr_debug_record {
    uint64_t thread; /* 0 if the record is free */
    uint64_t object; /* the address of a line, a set's first line, an entry or the like */
    uint64_t offset; /* in the store; a request's ticket */
    uint32_t store;
    uint32_t kind; /* set last, and cleared first */
} hr_debug_record;

enum {
    HR_DEBUG_RUN = 64,
    HR_DEBUG_PAUSE = 100 * 1000,
    /* A GPU thread's number: some bits of its launch's, its block's, and its rank there. */
    HR_DEBUG_BLOCK_SHIFT = 10,
    HR_DEBUG_LAUNCH_SHIFT = 48
};

#ifdef __CUDACC__
#define HR_DEBUG_VARIABLE static __device__

HR_INLINE uint64_t hr_debug_thread(void) {
    uint64_t launch;
    asm("mov.u64 %0, %%gridid;" : "=l"(launch));
    uint64_t block = ((uint64_t)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    return (launch * 2 + 1) << HR_DEBUG_LAUNCH_SHIFT | block << HR_DEBUG_BLOCK_SHIFT |
           hr_block_rank();
}
#else
#define HR_DEBUG_VARIABLE static

HR_INLINE uint64_t hr_debug_thread(void) {
    return (uint64_t)thrd_current() + hr_lane();
}
#endif

HR_DEBUG_VARIABLE hr_debug_record hr_debug_records[HR_DEBUG_RECORDS];
HR_DEBUG_VARIABLE uint32_t hr_debug_unrecorded; /* holds and waits that found no room, and go on */

HR_INLINE hr_debug_record *hr_debug_run(uint64_t thread, uint32_t step) {
    uint64_t start = hr_multiply_high(thread * 0x9E3779B97F4A7C15ULL, HR_DEBUG_RECORDS);
    return &hr_debug_records[(start + step) % HR_DEBUG_RECORDS];
}

/* Notes that the calling thread holds `object`, or waits for it, unless that is NULL. */
HR_OUTLINE void hr_debug_begin(hr_debug_kind kind, const void *object, const hr_store_state *store,
                               uint64_t offset) {
    HR_TAKE_ADDRESS(hr_debug_begin);
    if (!object)
        return;
    uint64_t thread = hr_debug_thread();
    HR_ROLLED for (uint32_t step = 0; step < HR_DEBUG_RUN; ++step) {
        hr_debug_record *record = hr_debug_run(thread, step);
        /* Pairs with hr_debug_end(). */
        if (hr_atomic_load64(&record->thread, HR_RELAXED) ||
            hr_atomic_cas64(&record->thread, 0, thread, HR_ACQUIRE))
            continue;
        hr_atomic_store64(&record->object, (uintptr_t)object, HR_RELAXED);
        hr_atomic_store64(&record->offset, offset, HR_RELAXED);
        hr_atomic_store32(&record->store, store ? store->index : 0, HR_RELAXED);
        hr_atomic_store32(&record->kind, kind, HR_RELEASE); /* for hr_debug_read() */
        return;
    }
    hr_atomic_bump32(&hr_debug_unrecorded, 1, HR_RELAXED);
}

/* Takes back one such note of `thread`. */
HR_OUTLINE void hr_debug_end(uint64_t thread, hr_debug_kind kind, const void *object) {
    HR_TAKE_ADDRESS(hr_debug_end);
    if (!object || !thread)
        return;
    HR_ROLLED for (uint32_t step = 0; step < HR_DEBUG_RUN; ++step) {
        hr_debug_record *record = hr_debug_run(thread, step);
        if (hr_atomic_load64(&record->thread, HR_RELAXED) == thread &&
            hr_atomic_load64(&record->object, HR_RELAXED) == (uintptr_t)object &&
            hr_atomic_cas32(&record->kind, kind, HR_DEBUG_NOTHING, HR_RELAXED) == (uint32_t)kind) {
            hr_atomic_store64(&record->thread, 0, HR_RELEASE); /* for hr_debug_begin() */
            return;
        }
    }
    hr_atomic_bump32(&hr_debug_unrecorded, 0U - 1, HR_RELAXED);
}

/* A copy of a record, or of a free one if it changed hands meanwhile. */
HR_INLINE hr_debug_record hr_debug_read(const hr_debug_record *record) {
    hr_debug_record copy = {hr_atomic_load64(&record->thread, HR_RELAXED), 0, 0, 0, 0};
    if (!copy.thread)
        return copy;
    copy.kind = hr_atomic_load32(&record->kind, HR_ACQUIRE);
    copy.object = hr_atomic_load64(&record->object, HR_RELAXED);
    copy.offset = hr_atomic_load64(&record->offset, HR_RELAXED);
    copy.store = hr_atomic_load32(&record->store, HR_RELAXED);
    if (hr_atomic_load64(&record->thread, HR_RELAXED) != copy.thread)
        copy.kind = HR_DEBUG_NOTHING;
    return copy;
}

HR_INLINE bool hr_debug_is_hold(uint32_t kind) {
    return kind == HR_DEBUG_PIN || kind == HR_DEBUG_BUFFER;
}

/* What `thread` waits for: HR_DEBUG_NOTHING if no record says. */
HR_INLINE hr_debug_record hr_debug_wait_of(uint64_t thread) {
    HR_ROLLED for (uint32_t step = 0; step < HR_DEBUG_RUN; ++step) {
        hr_debug_record record = hr_debug_read(hr_debug_run(thread, step));
        if (record.thread == thread && record.kind && !hr_debug_is_hold(record.kind))
            return record;
    }
    hr_debug_record none = {thread, 0, 0, 0, HR_DEBUG_NOTHING};
    return none;
}

#endif
