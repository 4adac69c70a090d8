/* Telling the host: counters and the first failure. */
#ifndef HEADRACE_IMPL_REPORT_H
#define HEADRACE_IMPL_REPORT_H

#include "state.h"

HR_INLINE void hr_tally(const hr_store_state *store, hr_counter counter, uint64_t amount) {
    hr_atomic_bump64(&store->counters[hr_processor() & store->shard_mask].value[counter], amount,
                     HR_RELAXED);
}

HR_INLINE void hr_tally_resident(const hr_store_state *store, uint32_t bytes) {
    hr_tally(store, HR_COUNT_RESIDENT_READS, 1);
    hr_tally(store, HR_COUNT_RESIDENT_BYTES, bytes);
}

/* For what is no one store's. */
HR_INLINE void hr_tally_context(const hr_state *context, hr_counter counter, uint64_t amount) {
    hr_atomic_bump64(&context->counters[hr_processor() % HR_COUNTER_SHARDS].value[counter], amount,
                     HR_RELAXED);
}

enum {
    HR_REPORT_PAUSE = 256
};

/* Gives `status`, which is a failure. */
HR_OUTLINE int hr_report(const hr_store_state *store, int status, hr_cause cause, uint64_t offset,
                         uint64_t bytes) {
    HR_TAKE_ADDRESS(hr_report);
    hr_state *context = store->context;
    hr_mailbox *mailbox = context->mailbox;
    hr_tally(store, HR_COUNT_ERRORS, 1);
    /* Pairs with hr_check(), which has finished reading the last failure. */
    uint32_t checked = hr_host_load32(&mailbox->checked, HR_ACQUIRE);
    if (hr_atomic_cas32(&context->reporting, checked, checked + 1, HR_RELAXED) == checked) {
        mailbox->failure.offset = offset;
        mailbox->failure.bytes = bytes;
        mailbox->failure.store = store->index;
        mailbox->failure.cause = cause;
        mailbox->failure.status = status;
        hr_host_store32(&mailbox->reported, checked + 1, HR_RELEASE); /* for hr_check() */
    }
    /* This kernel may end, and be checked, before the one that is writing the report. */
    while (hr_host_load32(&mailbox->reported, HR_RELAXED) == checked)
        hr_pause(HR_REPORT_PAUSE);
    return status;
}

/* Gives 0 if the range may be read, or written; otherwise reports why not. */
HR_INLINE int hr_check_range(const hr_store_state *store, uint64_t offset, uint64_t bytes,
                             bool writes) {
    bool outside = bytes && (offset > store->bytes || bytes > store->bytes - offset);
    if (!outside && !(writes && bytes && !store->writable))
        return 0;
    return hr_report(store, outside ? -ERANGE : -EROFS,
                     outside ? HR_CAUSE_RANGE : HR_CAUSE_READ_ONLY, offset, bytes);
}

/* A verdict lets later calls fail at once, where each would otherwise wait out its own deadline.
 * It stands until the host's next pardon. */
HR_INLINE void hr_verdict_pass(const hr_state *context, uint32_t *verdict) {
    hr_atomic_store32(verdict, hr_host_load32(&context->mailbox->pardons, HR_RELAXED) + 1,
                      HR_RELAXED);
}

HR_INLINE bool hr_verdict_stands(const hr_state *context, uint32_t *verdict) {
    uint32_t passed = hr_atomic_load32(verdict, HR_RELAXED);
    if (!passed)
        return false;
    if (passed == hr_host_load32(&context->mailbox->pardons, HR_RELAXED) + 1)
        return true;
    hr_atomic_cas32(verdict, passed, 0, HR_RELAXED);
    return false;
}

/* The device's copy of the flag spares a trip to host memory, but may be out of date. */
HR_INLINE bool hr_aborted(const hr_state *context) {
    return hr_atomic_load32(&context->aborted, HR_RELAXED) &&
           hr_host_load32(&context->mailbox->aborted, HR_RELAXED);
}

#endif
