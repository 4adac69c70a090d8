/* A batch's way through its phases. */
#include "transfer/pipeline.h"

enum {
    /* One store leaves this fraction of the buffers to others, in case it hangs on to its own. */
    SPARE_DIVISOR = 4
};

static void enter_phase(hr_batch *batch, hr_phase phase) {
    batch->phase = phase;
    batch->next_part = 0;
    batch->part_done = 0;
    batch->blocked = false;
}

/* For a batch that only a back end can free, by letting go of chunks. Returns whether it has
 * failed.
 */
static bool wait_for_held(const hr_pipeline *pipeline, hr_batch *batch) {
    if (!batch->blocked)
        batch->since = hr_tick_now(pipeline);
    batch->blocked = true;
    if (!batch->status && hr_overdue(pipeline, batch->since))
        hr_batch_fail_at(batch, &batch->parts[batch->next_part], -ETIMEDOUT,
                         "timed out: a store still holds earlier transfers that were given up on");
    return batch->status != 0;
}

static bool meets_held_write(const hr_pipeline *pipeline, const hr_batch *batch) {
    for (uint32_t i = 0; pipeline->held_count && i < pipeline->chunk_count; ++i) {
        const hr_chunk *chunk = &pipeline->chunks[i];
        if (chunk->stage == HR_STAGE_HELD && chunk->writes &&
            hr_batch_overlaps(batch, &chunk->part, 1))
            return true;
    }
    return false;
}

static bool meets_running_write(const hr_pipeline *pipeline, const hr_batch *batch) {
    for (const hr_batch *other = TAILQ_FIRST(&pipeline->running); other;
         other = TAILQ_NEXT(other, in_line))
        if (other->writes && other->phase != HR_PHASE_TURN &&
            hr_batch_overlaps(batch, other->parts, other->count))
            return true;
    return false;
}

/* Writes that overlap go one after another: a back end takes no others, and one could write back
 * a line that it had read before the other bypassed the cache. */
static bool take_turn(const hr_pipeline *pipeline, hr_batch *batch) {
    if (!batch->status && batch->writes) {
        if (meets_held_write(pipeline, batch))
            return wait_for_held(pipeline, batch);
        batch->blocked = false;
        if (meets_running_write(pipeline, batch))
            return false;
    }
    if (!batch->status && batch->writes)
        hr_bypass_begin(pipeline->context->transfers, batch);
    enter_phase(batch, batch->status ? HR_PHASE_ENDED : HR_PHASE_CLEAN);
    return true;
}

static void start_over(hr_transfers *transfers, hr_batch *batch) {
    if (batch->redo_way == HR_WAY_CALLS)
        hr_bypass_end(transfers, batch);
    pthread_mutex_lock(&transfers->watching);
    for (size_t i = 0; i < batch->count; ++i)
        if (batch->parts[i].way != HR_WAY_CALLS)
            batch->parts[i].way = batch->redo_way;
    pthread_mutex_unlock(&transfers->watching);
    batch->redo = false;
    enter_phase(batch, HR_PHASE_MOVE);
}

/* Cleaning has the cache write the very lines that are watched. So a batch that found dirty ones
 * cleans again, and only then is any write a kernel's. */
static bool cleans_again(hr_transfers *transfers, hr_batch *batch) {
    if (batch->phase != HR_PHASE_CLEAN || batch->cleaned_again || !hr_bypass_take(transfers, batch))
        return false;
    batch->cleaned_again = true;
    return true;
}

/* A write that has failed may still have changed the store, so its lines are dropped all the same.
 */
static void end_phase(hr_transfers *transfers, hr_batch *batch) {
    if (batch->phase == HR_PHASE_DROP && hr_bypass_end(transfers, batch)) {
        batch->redo = true;
        batch->redo_way = HR_WAY_CALLS;
    }
    if (batch->redo && !batch->status) {
        start_over(transfers, batch);
    } else if (!batch->status && cleans_again(transfers, batch)) {
        enter_phase(batch, HR_PHASE_CLEAN);
    } else if (batch->phase == HR_PHASE_CLEAN && !batch->status) {
        enter_phase(batch, HR_PHASE_MOVE);
    } else if (batch->phase == HR_PHASE_MOVE && batch->writes) {
        enter_phase(batch, HR_PHASE_DROP);
    } else {
        hr_bypass_end(transfers, batch);
        enter_phase(batch, HR_PHASE_ENDED);
    }
}

/* Returns the part that the phase deals with next, or NULL. */
static const hr_part *next_part(const hr_pipeline *pipeline, hr_batch *batch) {
    bool can_drop = !pipeline->exiting && pipeline->held_count < pipeline->chunk_count;
    if ((batch->status || batch->redo) && !(batch->phase == HR_PHASE_DROP && can_drop))
        return NULL;
    while (batch->next_part < batch->count &&
           !hr_phase_concerns(batch, &batch->parts[batch->next_part]))
        ++batch->next_part;
    return batch->next_part < batch->count ? &batch->parts[batch->next_part] : NULL;
}

bool hr_batch_advance(hr_pipeline *pipeline, hr_batch *batch) {
    if (batch->phase == HR_PHASE_TURN)
        return take_turn(pipeline, batch);
    const hr_part *part = next_part(pipeline, batch);
    if (!part) {
        if (batch->chunks)
            return false;
        end_phase(pipeline->context->transfers, batch);
        return true;
    }
    bool for_workers = batch->phase == HR_PHASE_MOVE && part->way != HR_WAY_CALLS;
    const hr_store_transfers *store = part->store->transfers;
    uint32_t share = pipeline->chunk_count - pipeline->chunk_count / SPARE_DIVISOR;
    if (pipeline->held_count == pipeline->chunk_count || (for_workers && store->held >= share))
        return wait_for_held(pipeline, batch);
    batch->blocked = false;
    if (pipeline->claimed_count == pipeline->chunk_count ||
        (for_workers && store->buffers >= share))
        return false;
    if (for_workers)
        hr_chunk_start_part(pipeline, batch);
    else
        hr_chunk_start_kernel(pipeline, batch);
    return true;
}
