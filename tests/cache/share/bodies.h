/* Kernels that are compiled in several ways. */
#ifndef TESTS_CACHE_SHARE_BODIES_H
#define TESTS_CACHE_SHARE_BODIES_H

#include "cache/share/kernels.h"
#include "headrace/kernel.h"

HR_INLINE int step(const step_arguments *arguments) {
    hr_range range = arguments->range;
    switch (arguments->call) {
    case STEP_ACQUIRE:
        return hr_share_acquire(arguments->table, arguments->view, range.offset, range.bytes,
                                arguments->access, range.buffer, arguments->shared);
    case STEP_RELEASE:
        return hr_share_release(arguments->shared);
    case STEP_RECLAIM:
        return hr_share_reclaim(arguments->shared);
    case STEP_STATE:
        return (int)hr_share_state_of(arguments->shared);
    default:
        return hr_read(arguments->view, range.offset, range.bytes, range.buffer);
    }
}

/* Returns how many additions the row has had, this visit's included. */
HR_INLINE uint64_t visit(const crowd_arguments *arguments, uint64_t row, hr_share_access access,
                         uint64_t *buffer) {
    crowd_totals *totals = arguments->totals;
    hr_shared shared;
    uint64_t additions = 0;
    int status = hr_share_acquire(arguments->table, arguments->view, row * ROW_BYTES, ROW_BYTES,
                                  access, buffer, &shared);
    if (!status) {
        uint64_t *words = (uint64_t *)shared.data;
        uint64_t added = access == HR_SHARE_WRITE;
        additions = hr_atomic_add64(words, added, HR_RELAXED) + added;
        additions -= pattern_word(row * ROW_WORDS);
        bool wrong = (words == buffer) != (shared.role != HR_SHARE_GUEST);
        for (uint32_t i = 1; i < ROW_WORDS; ++i)
            wrong |= words[i] != pattern_word(row * ROW_WORDS + i);
        if (wrong)
            hr_atomic_bump64(&totals->wrong, 1, HR_RELAXED);
        hr_atomic_bump64(&totals->roles[shared.role], 1, HR_RELAXED);
        hr_pause(0); /* On the CPU, lets others in. */
        status = hr_share_reclaim(&shared);
    }
    if (status)
        hr_atomic_bump64(&totals->failures, 1, HR_RELAXED);
    /* Anyone who still used the buffer would now find it wrong. */
    for (uint32_t i = 0; !status && i < ROW_WORDS; ++i)
        buffer[i] = 0;
    return additions;
}

HR_INLINE void crowd(const crowd_arguments *arguments, hr_thread thread) {
    uint64_t *buffer = arguments->buffers + thread.index * ROW_WORDS;
    for (uint64_t item = thread.index; item < arguments->items; item += thread.count) {
        uint64_t row = crowd_row(item, arguments->rows);
        uint64_t own = crowd_writes(item) ? visit(arguments, row, HR_SHARE_WRITE, buffer) : 0;
        if (visit(arguments, row, HR_SHARE_READ, buffer) < own)
            hr_atomic_bump64(&arguments->totals->wrong, 1, HR_RELAXED);
    }
}

#define DEFINE_KERNELS(prefix)                                                                     \
    HR_KERNEL(prefix##_step, step_arguments) {                                                     \
        (void)thread;                                                                              \
        *arguments.result = step(&arguments);                                                      \
    }                                                                                              \
    HR_KERNEL(prefix##_crowd, crowd_arguments) {                                                   \
        crowd(&arguments, thread);                                                                 \
    }

#endif
