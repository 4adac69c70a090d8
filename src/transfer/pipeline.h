/* The transfers that the host starts, and the threads and buffers that move them.
 *
 * A call's extents become a batch (plan.c), which stays in the in-flight table (in_flight.c) until
 * it has ended. Its parts go through pinned staging buffers, cuFile or a kernel (route.c). Those
 * that bypass the cache have its lines written back first and dropped afterwards (phases.c).
 *
 * The progress thread cuts batches into chunks, keeps the time, and makes the CUDA calls. It never
 * waits for a store. Worker threads run the chunks' operations on back ends. Like engine threads,
 * they make no CUDA call: a kernel may be waiting behind an operation, and cudaFree() for that
 * kernel. cuFile makes such calls, and blocks, so it has a worker pool of its own. */
#ifndef HEADRACE_TRANSFER_PIPELINE_H
#define HEADRACE_TRANSFER_PIPELINE_H

#include "base/workers.h"
#include "transfer/batch.h"
#include "transfer/move.h"
#include "transfer/staging.h"

enum {
    HR_CHUNK_ALIGNMENT = 4096,
    HR_LARGEST_CHUNK = 16 << 20,
    HR_LARGEST_OPERATION = 1 << 20, /* that a back end takes */
    /* Writes are whole lines, so one may be little more than half of that. */
    HR_CHUNK_OPERATIONS = 2 * HR_LARGEST_CHUNK / HR_LARGEST_OPERATION,
    /* Streams. One for each direction copies fastest: several would take turns at one engine. */
    HR_COPY_STREAMS = 2,
    HR_KERNEL_STREAMS = 2,
    HR_STREAMS = HR_COPY_STREAMS + HR_KERNEL_STREAMS
};

/* For the progress thread and the workers. The longest sleep is also how soon an abort is seen. */
static const hr_backoff hr_transfer_backoff = {
    .spin = 100ULL * HR_MICROSECOND, .divisor = 8, .max_sleep = HR_MILLISECOND};

typedef struct hr_pipeline hr_pipeline;
typedef struct hr_chunk_workers hr_chunk_workers;

typedef enum hr_stage {
    HR_STAGE_FREE,
    HR_STAGE_CLAIMED, /* not sent yet, or its buffer is part of an earlier chunk's run */
    HR_STAGE_WORKERS,
    HR_STAGE_COPY,
    HR_STAGE_KERNEL,
    HR_STAGE_HELD /* with the workers or a back end, and given up on */
} hr_stage;

/* The right to a caller's buffer, for which the workers and the progress thread race. */
enum {
    HR_ACCESS_OPEN,
    HR_ACCESS_TAKEN,
    HR_ACCESS_REVOKED
};

typedef struct hr_chunk_io {
    hr_io io;
    struct hr_chunk *chunk;
} hr_chunk_io;

/* One pinned buffer, and the step of a batch that has it. */
typedef struct hr_chunk {
    hr_pipeline *pipeline;
    char *staging;
    STAILQ_ENTRY(hr_chunk) link;
    LIST_ENTRY(hr_chunk) in_watch; /* while it is a held write */

    /* The progress thread's. */
    hr_batch *batch;
    hr_stage stage;
    uint32_t buffers; /* its own and those that follow */
    void *event;
    uint32_t sent;  /* the tick at which the workers got it, */
    uint32_t since; /* and from which it counts as waiting */
    uint32_t pending_seen;
    hr_move_arguments move;
    char *homes[HR_MOVE_RANGES]; /* the pageable buffer behind each range, or NULL */

    /* What the workers are to do. For a kernel, `part` is where its first range lies. */
    hr_part part;
    bool writes;
    uint32_t shares;       /* that threads take one at a time, */
    uint32_t shares_taken; /* under the workers' lock */
    atomic_uint access;
    atomic_uint pending;
    atomic_int status;
    hr_chunk_io operations[HR_CHUNK_OPERATIONS];
} hr_chunk;

typedef STAILQ_HEAD(hr_chunks, hr_chunk) hr_chunks;

typedef struct hr_stream_queue {
    void *stream;
    hr_chunks chunks; /* in the stream's order */
} hr_stream_queue;

struct hr_pipeline {
    hr_context *context;
    hr_transfer_options settings; /* with the buffer size that the budget allowed */
    hr_staging staging;
    hr_chunk *chunks;
    uint32_t chunk_count;
    hr_chunk_workers *workers;
    hr_chunk_workers *cufile_workers; /* NULL until the progress thread needs it */

    /* The progress thread, and its mail, which is under its lock. */
    hr_workers progress;
    hr_batches arrived;
    hr_chunks returned;
    atomic_bool has_mail;

    /* The progress thread's own. */
    hr_batches behind_streams;
    hr_batches ready;
    hr_batches running;
    uint32_t running_count;
    uint32_t claimed_count; /* These two count buffers. */
    uint32_t held_count;
    hr_stream_queue streams[HR_STREAMS];
    uint32_t in_streams;
    uint32_t next_stream;
    uint32_t tick; /* when the round began, and so before it took the mail */
    bool exiting;  /* The process is, so CUDA is out of bounds. */
};

/* ---- pipeline.c ---- */

/* Returns the context's pipeline, which the first caller makes. Needs `configuring`. */
int hr_pipeline_get(hr_context *context, hr_pipeline **pipeline);

/* As hr_transfers_stop() and hr_transfers_free(). */
bool hr_pipeline_stop(hr_pipeline *pipeline);
void hr_pipeline_free(hr_pipeline *pipeline);

/* ---- progress.c ---- */

void *hr_progress_run(void *pipeline);

/* Both hand something to the progress thread, from any thread. */
void hr_progress_submit(hr_pipeline *pipeline, hr_batch *batch);
void hr_progress_return(hr_chunk *chunk);

/* ---- phases.c, for the progress thread ---- */

/* Takes a running batch one step further, if it can. Returns whether it did. */
bool hr_batch_advance(hr_pipeline *pipeline, hr_batch *batch);

/* ---- claim.c, for the progress thread ---- */

/* Returns a chunk for the batch's next part, with buffers for up to `bytes`. One must be free. */
hr_chunk *hr_chunk_claim(hr_pipeline *pipeline, hr_batch *batch, uint64_t bytes);
void hr_chunk_free(hr_chunk *chunk);

/* ---- chunk.c, for the progress thread ---- */

/* Each starts an unused chunk on what comes next in the batch, and moves the batch on. */
void hr_chunk_start_part(hr_pipeline *pipeline, hr_batch *batch);
void hr_chunk_start_kernel(hr_pipeline *pipeline, hr_batch *batch);

/* Whether the batch's phase has anything to do for a part. */
bool hr_phase_concerns(const hr_batch *batch, const hr_part *part);

/* Goes on with a chunk whose stage has ended. */
void hr_chunk_resume(hr_chunk *chunk, int status);

/* For a chunk that is with the workers: each of its operations that ends puts off the time-out. */
void hr_chunk_watch(hr_chunk *chunk);

/* Fails the batch of a chunk that is with the workers, and leaves the chunk behind if it can. */
void hr_chunk_give_up(hr_chunk *chunk, int status);

/* Fails a batch for a cause that lies with one of its parts. */
void hr_batch_fail_at(hr_batch *batch, const hr_part *part, int status, const char *cause);

/* The watchdog's clock. A round may be held up for long, in CUDA or by a kernel on the CPU. It lies
 * in CUDA's pinned memory, which exit() takes away. */
static inline uint32_t hr_tick_now(const hr_pipeline *pipeline) {
    if (pipeline->exiting)
        return pipeline->tick;
    return hr_host_load32(&pipeline->context->signals->mailbox.tick, HR_RELAXED);
}

/* Whether `timeout_ms` had passed since a tick when the round began. */
static inline bool hr_overdue(const hr_pipeline *pipeline, uint32_t since) {
    return (int32_t)(pipeline->tick - since) > HR_TICKS_PER_TIMEOUT;
}

/* ---- bypass.c, for the progress thread ---- */

/* Has the store's writes from the cache checked against the batches that are watched. */
void hr_bypass_watch_writes(hr_store *store);

/* Starts to watch the lines that a batch of writes bypasses, if there are any. Its parts then
 * change only under `watching`. */
void hr_bypass_begin(hr_transfers *transfers, hr_batch *batch);

/* Returns whether the cache wrote to one of those lines meanwhile. False if there was no watch. */
bool hr_bypass_end(hr_transfers *transfers, hr_batch *batch);

/* Returns the same without ending the watch, and starts counting afresh. */
bool hr_bypass_take(hr_transfers *transfers, hr_batch *batch);

/* While a back end holds a write that was given up on, the cache's writes to its range fail. */
void hr_bypass_hold(hr_chunk *chunk, bool held);

/* ---- workers.c ---- */

int hr_chunk_workers_create(uint32_t threads, uint32_t io_uring, hr_chunk_workers **workers);

/* The chunk comes back through hr_progress_return(), with its status. */
void hr_chunk_workers_submit(hr_chunk_workers *workers, hr_chunk *chunk);

/* Returns false if a thread is stuck. Otherwise the worker pool is gone. */
bool hr_chunk_workers_destroy(hr_chunk_workers *workers);

/* ---- operations.c, for the workers ---- */

/* Divides a chunk's work into shares. Each must then be run, or ended with a failure. */
void hr_chunk_divide(hr_chunk *chunk);
void hr_chunk_run(hr_chunk *chunk, uint32_t share, hr_executor *executor);
void hr_chunk_end_one(hr_chunk *chunk, int status);

static inline bool hr_part_on_host(const hr_part *part) {
    return part->location == HR_IN_PAGEABLE || part->location == HR_IN_PINNED;
}

#endif
