/* A chunk's way through its stages, as the progress thread sees it. Between a store and GPU memory,
 * it goes to the workers and to a copy, in the order of the bytes. The workers deal with host
 * memory alone. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "transfer/cufile.h"
#include "transfer/pipeline.h"

enum {
    CUFILE_CHUNK = 8 << 20,
    KERNEL_CHUNK = 64 << 20, /* Other batches' kernels get their turn after this much. */
    PACKING = 16 /* Kernels copy fastest between addresses that are equal modulo this. */
};

void hr_batch_fail_at(hr_batch *batch, const hr_part *part, int status, const char *cause) {
    if (batch->status)
        return;
    char text[HR_MESSAGE_BYTES / 2];
    snprintf(text, sizeof text, "%s", cause ? cause : hr_failure_cause(status));
    hr_failure_add_detail(part->store, status, text, sizeof text);
    hr_set_error(status, "%s: cannot %s %" PRIu64 " bytes at offset %" PRIu64 ": %s",
                 part->store->name, batch->writes ? "write" : "read", part->bytes, part->offset,
                 text);
    hr_batch_fail(batch, status);
}

bool hr_phase_concerns(const hr_batch *batch, const hr_part *part) {
    return batch->phase == HR_PHASE_MOVE ||
           (part->way != HR_WAY_CALLS && part->store->state.writable);
}

static void fail_chunk(hr_chunk *chunk, int status, const char *cause) {
    hr_batch_fail_at(chunk->batch, &chunk->part, status, cause);
    hr_chunk_free(chunk);
}

/* Cuts up to `maximum` bytes off what is left of the batch. */
static hr_part cut(hr_batch *batch, uint64_t maximum) {
    hr_part slice = batch->parts[batch->next_part];
    uint64_t left = slice.bytes - batch->part_done;
    slice.offset += batch->part_done;
    slice.buffer += batch->part_done;
    slice.bytes = hr_smaller(left, maximum);
    batch->part_done = left > maximum ? batch->part_done + maximum : 0;
    batch->next_part += left <= maximum;
    return slice;
}

static void send_to_workers(hr_chunk *chunk) {
    hr_pipeline *pipeline = chunk->pipeline;
    hr_chunk_workers **workers =
        chunk->part.way == HR_WAY_CUFILE ? &pipeline->cufile_workers : &pipeline->workers;
    int status =
        *workers ? 0 : hr_chunk_workers_create(pipeline->settings.threads, HR_OFF, workers);
    if (status) {
        fail_chunk(chunk, status, hr_last_error());
        return;
    }
    chunk->stage = HR_STAGE_WORKERS;
    chunk->sent = chunk->since = hr_tick_now(pipeline);
    atomic_store_explicit(&chunk->access, HR_ACCESS_OPEN, memory_order_relaxed);
    atomic_store_explicit(&chunk->status, 0, memory_order_relaxed);
    hr_chunk_divide(chunk);
    chunk->pending_seen = chunk->shares;
    hr_chunk_workers_submit(*workers, chunk);
}

static int start_in_stream(hr_chunk *chunk, void *stream) {
    hr_context *context = chunk->pipeline->context;
    hr_device *device = &context->device;
    const hr_part *part = &chunk->part;
    if (chunk->pipeline->exiting)
        return hr_set_error(-ECANCELED, "the process is exiting");
    int status = 0;
    if (chunk->stage == HR_STAGE_KERNEL)
        status = hr_move_launch(context, &chunk->move, stream);
    else
        status = device->operations->start_copy(
            device, chunk->writes ? chunk->staging : part->buffer,
            chunk->writes ? part->buffer : chunk->staging, part->bytes, stream);
    if (!status && (status = device->operations->mark(device, stream, &chunk->event)))
        device->operations->wait_stream(device, stream); /* It must not outlast its failure. */
    return status;
}

static void send_to_stream(hr_chunk *chunk, hr_stage stage) {
    hr_pipeline *pipeline = chunk->pipeline;
    hr_stream_queue *queue =
        &pipeline->streams[stage == HR_STAGE_COPY
                               ? chunk->writes
                               : HR_COPY_STREAMS + pipeline->next_stream++ % HR_KERNEL_STREAMS];
    chunk->stage = stage;
    int status = start_in_stream(chunk, queue->stream);
    if (status) {
        fail_chunk(chunk, status, hr_last_error());
        return;
    }
    STAILQ_INSERT_TAIL(&queue->chunks, chunk, link);
    ++pipeline->in_streams;
}

/* One thread moves a chunk that is written, or is for host memory, and a disk is no faster for
 * larger ones. */
static bool joins_buffers(const hr_batch *batch, const hr_part *part) {
    return part->way == HR_WAY_STAGED && !batch->writes && !hr_part_on_host(part) &&
           part->store->space.backend->path != HR_PATH_DIRECT;
}

/* Writes are whole lines. Reads end on a page of the file, so that O_DIRECT needs no second buffer
 * for any but the first and the last. */
void hr_chunk_start_part(hr_pipeline *pipeline, hr_batch *batch) {
    const hr_part *part = &batch->parts[batch->next_part];
    const hr_store *store = part->store;
    bool staged = part->way == HR_WAY_STAGED;
    uint64_t left = part->bytes - batch->part_done;
    hr_chunk *chunk = hr_chunk_claim(pipeline, batch, joins_buffers(batch, part) ? left : 0);
    uint64_t maximum =
        staged ? (uint64_t)chunk->buffers * pipeline->settings.buffer_bytes : CUFILE_CHUNK;
    maximum -= batch->writes
                   ? maximum % store->state.line_bytes
                   : (store->space.offset + part->offset + batch->part_done) % HR_CHUNK_ALIGNMENT;
    chunk->part = cut(batch, maximum);
    if (staged && batch->writes && !hr_part_on_host(part))
        send_to_stream(chunk, HR_STAGE_COPY);
    else
        send_to_workers(chunk);
}

/* Adds the batch's next range to the kernel's, if there is room. `packed` counts the bytes of the
 * chunk's buffer that stand in for pageable memory, and `moved` all of them. */
static bool add_range(hr_chunk *chunk, uint64_t *packed, uint64_t *moved) {
    hr_batch *batch = chunk->batch;
    const hr_part *part = &batch->parts[batch->next_part];
    bool moves = batch->phase == HR_PHASE_MOVE;
    bool packs = moves && part->location == HR_IN_PAGEABLE;
    uint64_t start = *packed + (part->offset + batch->part_done - *packed) % PACKING;
    uint64_t room = chunk->pipeline->settings.buffer_bytes;
    if (moves && (part->way != HR_WAY_CALLS || *moved >= KERNEL_CHUNK || (packs && start >= room)))
        return false;
    hr_part slice = cut(batch, packs ? room - start : moves ? KERNEL_CHUNK : UINT64_MAX);
    uint32_t index = chunk->move.count++;
    if (!index)
        chunk->part = slice;
    chunk->homes[index] = packs ? slice.buffer : NULL;
    chunk->move.ranges[index] =
        (hr_move_range){hr_store_on_device(slice.store), slice.offset, slice.bytes,
                        packs ? chunk->staging + start : slice.buffer};
    if (packs && batch->writes)
        memcpy(chunk->staging + start, slice.buffer, slice.bytes);
    *packed = packs ? start + slice.bytes : *packed;
    *moved += slice.bytes;
    return true;
}

void hr_chunk_start_kernel(hr_pipeline *pipeline, hr_batch *batch) {
    hr_chunk *chunk = hr_chunk_claim(pipeline, batch, 0);
    hr_move_arguments *action = &chunk->move;
    action->count = 0;
    action->action = batch->phase == HR_PHASE_CLEAN  ? HR_MOVE_CLEAN
                     : batch->phase == HR_PHASE_DROP ? HR_MOVE_DROP
                     : batch->writes                 ? HR_MOVE_WRITE
                                                     : HR_MOVE_READ;
    hr_host_store32(action->error, 0, HR_RELAXED);
    uint64_t packed = 0;
    uint64_t moved = 0;
    while (action->count < HR_MOVE_RANGES && batch->next_part < batch->count) {
        if (!hr_phase_concerns(batch, &batch->parts[batch->next_part]))
            ++batch->next_part;
        else if (!add_range(chunk, &packed, &moved))
            break;
    }
    send_to_stream(chunk, HR_STAGE_KERNEL);
}

static void redo(hr_batch *batch, hr_way way) {
    batch->redo = true;
    batch->redo_way = way;
}

/* What cannot bypass the cache, because a line is in use or cannot be written back, goes through
 * it.
 */
static void end_kernel(hr_chunk *chunk) {
    const hr_move_arguments *action = &chunk->move;
    int status = -(int)hr_host_load32(action->error, HR_RELAXED);
    if (status && chunk->batch->phase != HR_PHASE_MOVE)
        redo(chunk->batch, HR_WAY_CALLS);
    else if (status)
        hr_batch_fail_at(chunk->batch, &chunk->part, status, NULL);
    for (uint32_t i = 0; !status && action->action == HR_MOVE_READ && i < action->count; ++i)
        if (chunk->homes[i])
            memcpy(chunk->homes[i], action->ranges[i].buffer, action->ranges[i].bytes);
    hr_chunk_free(chunk);
}

/* A chunk that is merely in line behind others of its store is not late. Threads and drives change
 * the order, so those may be any that were sent before it or at about the same time. */
static void record_progress(const hr_chunk *moved) {
    hr_pipeline *pipeline = moved->pipeline;
    for (uint32_t i = 0; i < pipeline->chunk_count; ++i) {
        hr_chunk *chunk = &pipeline->chunks[i];
        if (chunk->stage == HR_STAGE_WORKERS && chunk->part.store == moved->part.store &&
            (int32_t)(moved->sent - chunk->sent) <= 1)
            chunk->since = hr_tick_now(pipeline);
    }
}

void hr_chunk_watch(hr_chunk *chunk) {
    uint32_t pending = atomic_load_explicit(&chunk->pending, memory_order_relaxed);
    if (pending < chunk->pending_seen &&
        !atomic_load_explicit(&chunk->status, memory_order_relaxed))
        record_progress(chunk);
    chunk->pending_seen = pending;
}

static void record_success(const hr_chunk *ended) {
    hr_transfers *transfers = ended->pipeline->context->transfers;
    record_progress(ended);
    atomic_fetch_add_explicit(ended->writes ? &transfers->bytes_written : &transfers->bytes_read,
                              ended->part.bytes, memory_order_relaxed);
}

static void end_cufile_failure(hr_chunk *chunk, int status) {
    hr_store *store = chunk->part.store;
    status = hr_cufile_failure(store, status);
    if (chunk->pipeline->settings.cufile == HR_ON) {
        fail_chunk(chunk, status, hr_last_error());
    } else {
        redo(chunk->batch, HR_WAY_STAGED);
        hr_chunk_free(chunk);
    }
}

static void end_worker_stage(hr_chunk *chunk, int status) {
    const hr_part *part = &chunk->part;
    if (!status)
        record_success(chunk);
    if (status && part->way == HR_WAY_CUFILE)
        end_cufile_failure(chunk, status);
    else if (status)
        fail_chunk(chunk, status, NULL);
    else if (!chunk->writes && part->way == HR_WAY_STAGED && !hr_part_on_host(part) &&
             !chunk->batch->status)
        send_to_stream(chunk, HR_STAGE_COPY);
    else
        hr_chunk_free(chunk);
}

void hr_chunk_resume(hr_chunk *chunk, int status) {
    if (chunk->stage == HR_STAGE_HELD) {
        chunk->pipeline->held_count -= chunk->buffers;
        hr_bypass_hold(chunk, false);
        hr_chunk_free(chunk);
        hr_in_flight_hold(chunk->part.store, chunk->writes, -(int)chunk->buffers);
    } else if (chunk->stage == HR_STAGE_WORKERS) {
        end_worker_stage(chunk, status);
    } else if (status) {
        fail_chunk(chunk, status, hr_last_error());
    } else if (chunk->stage == HR_STAGE_KERNEL) {
        end_kernel(chunk);
    } else if (chunk->writes && !chunk->batch->status) {
        send_to_workers(chunk);
    } else {
        hr_chunk_free(chunk);
    }
}

void hr_chunk_give_up(hr_chunk *chunk, int status) {
    hr_pipeline *pipeline = chunk->pipeline;
    hr_batch_fail_at(chunk->batch, &chunk->part, status, NULL);
    unsigned open = HR_ACCESS_OPEN;
    /* Pairs with a worker's release of the caller's buffer. */
    if (!atomic_compare_exchange_strong_explicit(&chunk->access, &open, HR_ACCESS_REVOKED,
                                                 memory_order_acquire, memory_order_relaxed))
        return;
    if (status == -ETIMEDOUT)
        atomic_fetch_add_explicit(&pipeline->context->transfers->timeouts, 1, memory_order_relaxed);
    hr_in_flight_hold(chunk->part.store, chunk->writes, (int)chunk->buffers);
    hr_bypass_hold(chunk, true);
    --chunk->batch->chunks;
    chunk->batch = NULL;
    chunk->stage = HR_STAGE_HELD;
    pipeline->held_count += chunk->buffers;
}
