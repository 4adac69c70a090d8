#ifndef HR_DEBUG
#define HR_DEBUG
#endif
#include "cache/share/bodies.h"

DEFINE_KERNELS(debug)

/* Waits until both parties have come here `times` times. Each is a block of its own. */
HR_INLINE void meet(uint32_t *arrived, uint32_t times) {
    enum {
        PAUSE = 50 * 1000
    };
    hr_atomic_bump32(arrived, 1, HR_RELEASE); /* for the other party's load below */
    while (hr_atomic_load32(arrived, HR_ACQUIRE) < times * PARTIES)
        hr_pause(PAUSE);
}

HR_INLINE int read_behind_pin(const stall_arguments *arguments, uint64_t party) {
    hr_view view = arguments->view;
    hr_range range = {(PARTIES + party) * LINE_BYTES, ROW_BYTES,
                      arguments->buffers + party * ROW_WORDS};
    bool pinned = false;
    int status = 0;
    hr_span span = hr_span_of(view, party * LINE_BYTES, 1);
    HR_EACH_SPAN (span) {
        pinned = true;
        if (arguments->kind == STALL_PINS)
            meet(arguments->arrived, 1);
        if (arguments->kind == STALL_PINS || arguments->kind == STALL_READ) {
            status = hr_read(view, range.offset, range.bytes, range.buffer);
        } else {
            hr_ticket ticket = hr_submit(view, HR_OP_READ, &range, 1, arguments->group, 0);
            status = arguments->group ? hr_group_wait_all(arguments->group) : hr_wait(view, ticket);
        }
    }
    if (!pinned) /* The other party must not wait for ever. */
        hr_atomic_bump32(arguments->arrived, 1, HR_RELAXED);
    return span.status ? span.status : status;
}

HR_INLINE int take_row(const stall_arguments *arguments, uint64_t row, uint64_t buffer,
                       hr_shared *shared) {
    return hr_share_acquire(arguments->table, arguments->view, row * ROW_BYTES, ROW_BYTES,
                            HR_SHARE_READ, arguments->buffers + buffer * ROW_WORDS, shared);
}

/* Returns the status of the reclaim that stalls, if all else works and a second one succeeds. */
HR_INLINE int reclaim_as_guest(const stall_arguments *arguments, uint64_t party) {
    bool alone = arguments->kind == STALL_OVERFLOW;
    uint32_t count = alone ? OVERFLOW_GUESTS : 1;
    hr_shared own;
    hr_shared *guests = arguments->outcomes[party].guests;
    int failed = take_row(arguments, party, party, &own);
    if (!alone)
        meet(arguments->arrived, 1);
    HR_ROLLED for (uint32_t i = 0; i < count; ++i) {
        failed |= take_row(arguments, alone ? party : 1 - party, PARTIES + party, &guests[i]);
    }
    if (!alone)
        meet(arguments->arrived, 2);
    int status = hr_share_reclaim(&own);
    HR_ROLLED for (uint32_t i = 0; i < count; ++i) {
        failed |= hr_share_release(&guests[i]);
    }
    return failed | hr_share_reclaim(&own) ? -EIO : status;
}

HR_KERNEL(debug_stall, stall_arguments) {
    stall_outcome *outcome = &arguments.outcomes[thread.index];
#ifndef __CUDACC__
    outcome->thread = (uint64_t)thrd_current();
#endif
    outcome->status = arguments.kind == STALL_BUFFERS || arguments.kind == STALL_OVERFLOW
                          ? reclaim_as_guest(&arguments, thread.index)
                          : read_behind_pin(&arguments, thread.index);
}
