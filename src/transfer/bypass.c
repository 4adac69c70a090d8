/* Watching the cache's own writes to a store, beside transfers that bypass it.
 *
 * A kernel that writes one byte makes its whole line dirty, with the store's bytes of that moment.
 * If a batch writes the line past the cache meanwhile, the write-back can finish last and undo it,
 * and the line is clean or gone by the time that the batch looks. So each write that leaves the
 * cache marks the batches that it crosses, and those are done again through the cache. */
#include <limits.h>

#include "transfer/pipeline.h"

/* The parts are sorted, and do not overlap. */
static bool crosses(const hr_batch *batch, const hr_part *write) {
    size_t first = 0;
    for (size_t end = batch->count; first < end;) {
        size_t middle = first + (end - first) / 2;
        const hr_part *part = &batch->parts[middle];
        bool before = part->store == write->store
                          ? part->offset + part->bytes <= write->offset
                          : (uintptr_t)part->store < (uintptr_t)write->store;
        first = before ? middle + 1 : first;
        end = before ? end : middle;
    }
    for (; first < batch->count && hr_parts_overlap(&batch->parts[first], write); ++first)
        if (batch->parts[first].way != HR_WAY_CALLS)
            return true;
    return false;
}

/* Returns false if a write that the back end still holds could overtake this one. */
static bool record_write(hr_transfers *transfers, const hr_part *write) {
    bool allowed = true;
    pthread_mutex_lock(&transfers->watching);
    for (hr_batch *batch = LIST_FIRST(&transfers->watched); batch;
         batch = LIST_NEXT(batch, in_watch))
        batch->crossed = batch->crossed || crosses(batch, write);
    for (const hr_chunk *chunk = LIST_FIRST(&transfers->held_writes); chunk && allowed;
         chunk = LIST_NEXT(chunk, in_watch))
        allowed = !hr_parts_overlap(&chunk->part, write);
    pthread_mutex_unlock(&transfers->watching);
    return allowed;
}

/* A write that reads a count of 0 began before the watch did, so its line is still dirty or being
 * written when the batch cleans, which waits for it. */
static bool watch_write(void *watcher, uint64_t offset, uint32_t bytes) {
    hr_part write = {.store = watcher, .offset = offset, .bytes = bytes};
    hr_transfers *transfers = write.store->context->transfers;
    return !atomic_load_explicit(&transfers->watch_count, memory_order_seq_cst) ||
           record_write(transfers, &write);
}

void hr_bypass_watch_writes(hr_store *store) {
    store->space.record_write = watch_write;
    store->space.watcher = store;
}

void hr_bypass_begin(hr_transfers *transfers, hr_batch *batch) {
    for (size_t i = 0; i < batch->count && !batch->watched; ++i)
        batch->watched = batch->parts[i].way != HR_WAY_CALLS;
    if (!batch->watched)
        return;
    pthread_mutex_lock(&transfers->watching);
    LIST_INSERT_HEAD(&transfers->watched, batch, in_watch);
    atomic_fetch_add_explicit(&transfers->watch_count, 1, memory_order_seq_cst);
    pthread_mutex_unlock(&transfers->watching);
}

static bool take(hr_transfers *transfers, hr_batch *batch, bool ends) {
    if (!batch->watched)
        return false;
    pthread_mutex_lock(&transfers->watching);
    bool crossed = batch->crossed;
    batch->crossed = false;
    if (ends) {
        LIST_REMOVE(batch, in_watch);
        atomic_fetch_sub_explicit(&transfers->watch_count, 1, memory_order_seq_cst);
    }
    pthread_mutex_unlock(&transfers->watching);
    batch->watched = !ends;
    return crossed;
}

bool hr_bypass_take(hr_transfers *transfers, hr_batch *batch) {
    return take(transfers, batch, false);
}

bool hr_bypass_end(hr_transfers *transfers, hr_batch *batch) {
    return take(transfers, batch, true);
}

void hr_bypass_hold(hr_chunk *chunk, bool held) {
    hr_transfers *transfers = chunk->pipeline->context->transfers;
    if (!chunk->writes)
        return;
    pthread_mutex_lock(&transfers->watching);
    if (held)
        LIST_INSERT_HEAD(&transfers->held_writes, chunk, in_watch);
    else
        LIST_REMOVE(chunk, in_watch);
    atomic_fetch_add_explicit(&transfers->watch_count, held ? 1 : UINT_MAX, memory_order_seq_cst);
    pthread_mutex_unlock(&transfers->watching);
}
