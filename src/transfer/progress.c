/* The progress thread: it takes its mail, polls the streams and the clock, and moves batches on. */
#include <sched.h>
#include <sys/prctl.h>

#include "base/exit_gate.h"
#include "transfer/pipeline.h"

enum {
    REMINDER_TIME = 50 * HR_MILLISECOND, /* between requests that a back end let go of a chunk */
    STREAMS_PER_ROUND = 16,
    RUNNING_PER_CHUNK = 2
};

static void announce(hr_pipeline *pipeline) {
    atomic_store_explicit(&pipeline->has_mail, true, memory_order_relaxed);
    pthread_cond_signal(&pipeline->progress.wake);
}

void hr_progress_submit(hr_pipeline *pipeline, hr_batch *batch) {
    pthread_mutex_lock(&pipeline->progress.lock);
    TAILQ_INSERT_TAIL(&pipeline->arrived, batch, in_line);
    announce(pipeline);
    pthread_mutex_unlock(&pipeline->progress.lock);
}

void hr_progress_return(hr_chunk *chunk) {
    hr_pipeline *pipeline = chunk->pipeline;
    pthread_mutex_lock(&pipeline->progress.lock);
    STAILQ_INSERT_TAIL(&pipeline->returned, chunk, link);
    announce(pipeline);
    pthread_mutex_unlock(&pipeline->progress.lock);
}

/* Each step of a round returns whether it made progress. */
static bool take_mail(hr_pipeline *pipeline) {
    if (!atomic_load_explicit(&pipeline->has_mail, memory_order_relaxed))
        return false;
    hr_chunks returned = STAILQ_HEAD_INITIALIZER(returned);
    pthread_mutex_lock(&pipeline->progress.lock);
    atomic_store_explicit(&pipeline->has_mail, false, memory_order_relaxed);
    STAILQ_CONCAT(&returned, &pipeline->returned);
    for (hr_batch *batch; (batch = TAILQ_FIRST(&pipeline->arrived));) {
        hr_batches *line = batch->event ? &pipeline->behind_streams : &pipeline->ready;
        TAILQ_REMOVE(&pipeline->arrived, batch, in_line);
        TAILQ_INSERT_TAIL(line, batch, in_line);
    }
    pthread_mutex_unlock(&pipeline->progress.lock);
    for (hr_chunk *chunk; (chunk = STAILQ_FIRST(&returned));) {
        STAILQ_REMOVE_HEAD(&returned, link);
        hr_chunk_resume(chunk, atomic_load_explicit(&chunk->status, memory_order_relaxed));
    }
    return true;
}

static int reached(hr_pipeline *pipeline, void *event) {
    hr_device *device = &pipeline->context->device;
    if (pipeline->exiting)
        return hr_set_error(-ECANCELED, "the process is exiting");
    return event ? device->operations->reached(device, event) : 0;
}

static bool poll_own_streams(hr_pipeline *pipeline) {
    uint32_t before = pipeline->in_streams;
    for (uint32_t i = 0; pipeline->in_streams && i < HR_STREAMS; ++i) {
        hr_chunks *queue = &pipeline->streams[i].chunks;
        for (hr_chunk *chunk; (chunk = STAILQ_FIRST(queue));) {
            int status = reached(pipeline, chunk->event);
            if (status == -EINPROGRESS)
                break;
            STAILQ_REMOVE_HEAD(queue, link);
            --pipeline->in_streams;
            hr_chunk_resume(chunk, status);
        }
    }
    return pipeline->in_streams != before;
}

/* Batches take turns to be looked at, so that a round stays short however many wait. */
static bool poll_callers_streams(hr_pipeline *pipeline, bool cancelled) {
    hr_device *device = &pipeline->context->device;
    const hr_batch *first_kept = NULL;
    bool progress = false;
    for (uint32_t kept = 0; kept < STREAMS_PER_ROUND;) {
        hr_batch *batch = TAILQ_FIRST(&pipeline->behind_streams);
        if (!batch || batch == first_kept)
            break;
        int status = cancelled ? 0 : reached(pipeline, batch->event);
        TAILQ_REMOVE(&pipeline->behind_streams, batch, in_line);
        if (status == -EINPROGRESS) {
            TAILQ_INSERT_TAIL(&pipeline->behind_streams, batch, in_line);
            first_kept = kept++ ? first_kept : batch;
            continue;
        }
        if (status)
            hr_batch_fail_at(batch, batch->parts, status, hr_last_error());
        if (!pipeline->exiting)
            device->operations->destroy_event(device, batch->event);
        TAILQ_INSERT_TAIL(&pipeline->ready, batch, in_line);
        progress = true;
    }
    return progress;
}

static void cancel(const hr_pipeline *pipeline, const hr_batches *line) {
    for (hr_batch *batch = TAILQ_FIRST(line); batch; batch = TAILQ_NEXT(batch, in_line))
        hr_batch_fail_at(batch, batch->parts, -ECANCELED,
                         pipeline->exiting ? "the process is exiting" : NULL);
}

/* Once a batch has timed out or been aborted, none of its chunks is waited for. */
static void watch_clock(hr_pipeline *pipeline, bool cancelled) {
    for (uint32_t i = 0; i < pipeline->chunk_count; ++i)
        if (pipeline->chunks[i].stage == HR_STAGE_WORKERS)
            hr_chunk_watch(&pipeline->chunks[i]);
    for (uint32_t i = 0; i < pipeline->chunk_count; ++i) {
        hr_chunk *chunk = &pipeline->chunks[i];
        if (chunk->stage != HR_STAGE_WORKERS)
            continue;
        if (cancelled || chunk->batch->status == -ECANCELED)
            hr_chunk_give_up(chunk, -ECANCELED);
        else if (hr_overdue(pipeline, chunk->since) || chunk->batch->status == -ETIMEDOUT)
            hr_chunk_give_up(chunk, -ETIMEDOUT);
    }
}

static void remind_back_ends(const hr_pipeline *pipeline) {
    for (uint32_t i = 0; i < pipeline->chunk_count; ++i)
        if (pipeline->chunks[i].stage == HR_STAGE_HELD)
            hr_watchdog_abort_commands(pipeline->context, pipeline->chunks[i].part.store);
}

static void admit(hr_pipeline *pipeline) {
    for (hr_batch *batch; (batch = TAILQ_FIRST(&pipeline->ready));) {
        if (!batch->status && pipeline->running_count >= RUNNING_PER_CHUNK * pipeline->chunk_count)
            break;
        TAILQ_REMOVE(&pipeline->ready, batch, in_line);
        TAILQ_INSERT_HEAD(&pipeline->running, batch, in_line);
        ++pipeline->running_count;
    }
}

/* Each batch gets one step. One that took it goes to the back, so that a small batch is not kept
 * waiting for buffers by a large one. */
static bool advance_batches(hr_pipeline *pipeline) {
    bool progress = false;
    admit(pipeline);
    hr_batch *next = TAILQ_FIRST(&pipeline->running);
    for (uint32_t left = pipeline->running_count; left && next; --left) {
        hr_batch *batch = next;
        next = TAILQ_NEXT(batch, in_line);
        if (!hr_batch_advance(pipeline, batch))
            continue;
        progress = true;
        TAILQ_REMOVE(&pipeline->running, batch, in_line);
        if (batch->phase == HR_PHASE_ENDED) {
            --pipeline->running_count;
            hr_in_flight_end(pipeline->context->transfers, batch);
        } else {
            TAILQ_INSERT_TAIL(&pipeline->running, batch, in_line);
        }
    }
    return progress;
}

static bool go_round(hr_pipeline *pipeline) {
    const hr_mailbox *mailbox = &pipeline->context->signals->mailbox;
    pipeline->tick = hr_tick_now(pipeline);
    bool progress = take_mail(pipeline);
    bool cancelled = pipeline->exiting || hr_host_load32(&mailbox->aborted, HR_RELAXED);
    progress |= poll_own_streams(pipeline);
    progress |= poll_callers_streams(pipeline, cancelled);
    if (cancelled) {
        cancel(pipeline, &pipeline->ready);
        cancel(pipeline, &pipeline->running);
    }
    watch_clock(pipeline, cancelled);
    /* Looking at the streams costs more than starting a chunk, so all that can start do. */
    for (uint32_t turns = pipeline->chunk_count; turns && advance_batches(pipeline); --turns)
        progress = true;
    return progress;
}

/* Returns false when it is time to stop. A worker wakes this thread, but a stream cannot. */
static bool rest(hr_pipeline *pipeline, uint64_t now, uint64_t backoff) {
    bool polls = pipeline->in_streams || !TAILQ_EMPTY(&pipeline->behind_streams);
    uint64_t deadline = polls                     ? now + backoff
                        : pipeline->running_count ? now + hr_transfer_backoff.max_sleep
                        : pipeline->held_count    ? now + REMINDER_TIME
                                                  : HR_NO_DEADLINE;
    pthread_mutex_lock(&pipeline->progress.lock);
    if (!pipeline->progress.stopping &&
        !atomic_load_explicit(&pipeline->has_mail, memory_order_relaxed))
        hr_workers_sleep(&pipeline->progress, deadline);
    bool goes_on = !pipeline->progress.stopping;
    pthread_mutex_unlock(&pipeline->progress.lock);
    return goes_on;
}

void *hr_progress_run(void *pipeline) {
    hr_pipeline *self = pipeline;
    hr_device *device = &self->context->device;
    /* On the CPU, a round may last as long as a kernel, and exit() need not wait for it. */
    bool gated = device->number != HR_DEVICE_CPU;
    prctl(PR_SET_TIMERSLACK, HR_MICROSECOND);
    uint64_t last_progress = hr_now();
    uint64_t last_reminder = last_progress;
    for (bool goes_on = true; goes_on;) {
        self->exiting = gated && !hr_exit_gate_enter();
        if (!self->exiting && device->operations->adopt_thread)
            device->operations->adopt_thread(device);
        bool progress = go_round(self);
        if (gated && !self->exiting)
            hr_exit_gate_leave();

        uint64_t now = hr_now();
        if (self->held_count && now - last_reminder >= REMINDER_TIME)
            remind_back_ends(self);
        if (!self->held_count || now - last_reminder >= REMINDER_TIME)
            last_reminder = now;
        uint64_t backoff = hr_backoff_time(&hr_transfer_backoff, now - last_progress);
        if (progress)
            last_progress = now;
        else if (!backoff)
            sched_yield();
        else
            goes_on = rest(self, now, backoff);
    }
    return NULL;
}
