/* The worker pool that runs chunks on back ends. Its threads start as the work calls for them. */
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "transfer/pipeline.h"

enum {
    STOP_WAIT_MS = 2000
};

struct hr_chunk_workers {
    /* Not the engine's: a stuck thread keeps it, and neither one's I/O delays the other's. */
    hr_io_system *system;
    uint32_t maximum;
    atomic_uint queued;  /* shares; written under the lock */
    atomic_uint working; /* threads that are starting one */
    hr_chunks queue;     /* under the lock */
    hr_workers threads;
};

/* Every idle thread sees a new chunk at once, while the progress thread still has the lock. Were
 * they to sleep on it, the progress thread would pay for a wake-up with each chunk. */
static hr_chunk *take(hr_chunk_workers *workers, uint32_t *share) {
    if (!atomic_load_explicit(&workers->queued, memory_order_relaxed) ||
        pthread_mutex_trylock(&workers->threads.lock) != 0)
        return NULL;
    hr_chunk *chunk = STAILQ_FIRST(&workers->queue);
    if (chunk) {
        *share = chunk->shares_taken++;
        if (chunk->shares_taken == chunk->shares)
            STAILQ_REMOVE_HEAD(&workers->queue, link);
        atomic_fetch_sub_explicit(&workers->queued, 1, memory_order_relaxed);
        atomic_fetch_add_explicit(&workers->working, 1, memory_order_relaxed);
    }
    pthread_mutex_unlock(&workers->threads.lock);
    return chunk;
}

/* Only a thread with operations to poll has a deadline. Returns false when it is time to stop. */
static bool rest(hr_chunk_workers *workers, uint64_t deadline) {
    pthread_mutex_lock(&workers->threads.lock);
    bool has_work = !STAILQ_EMPTY(&workers->queue);
    bool goes_on = has_work || deadline != HR_NO_DEADLINE || !workers->threads.stopping;
    if (goes_on && !has_work)
        hr_workers_sleep(&workers->threads, deadline);
    pthread_mutex_unlock(&workers->threads.lock);
    return goes_on;
}

static void *work(void *argument) {
    hr_chunk_workers *workers = argument;
    hr_executor *executor = NULL;
    prctl(PR_SET_TIMERSLACK, HR_MICROSECOND);
    uint64_t last_work = hr_now();
    for (bool goes_on = true; goes_on;) {
        bool busy = executor && hr_executor_busy(executor);
        uint32_t share = 0;
        hr_chunk *chunk = take(workers, &share);
        if (chunk) {
            int status = executor ? 0 : hr_executor_create(workers->system, &executor);
            if (status)
                hr_chunk_end_one(chunk, status);
            else
                hr_chunk_run(chunk, share, executor);
            atomic_fetch_sub_explicit(&workers->working, 1, memory_order_relaxed);
        }
        bool polled = executor && hr_executor_poll(executor);
        uint64_t now = hr_now();
        uint64_t backoff = hr_backoff_time(&hr_transfer_backoff, now - last_work);
        if (chunk || polled)
            last_work = now;
        else if (!backoff)
            sched_yield();
        else
            goes_on = rest(workers, busy ? hr_smaller(now + backoff, hr_executor_next_due(executor))
                                         : HR_NO_DEADLINE);
    }
    hr_executor_destroy(executor);
    return NULL;
}

void hr_chunk_workers_submit(hr_chunk_workers *workers, hr_chunk *chunk) {
    uint32_t shares = chunk->shares;
    pthread_mutex_lock(&workers->threads.lock);
    STAILQ_INSERT_TAIL(&workers->queue, chunk, link);
    uint32_t wanted = atomic_fetch_add_explicit(&workers->queued, shares, memory_order_relaxed) +
                      shares + atomic_load_explicit(&workers->working, memory_order_relaxed);
    /* Waking a thread costs the progress thread more than the rest of a chunk does. */
    uint32_t awake = workers->threads.started - workers->threads.sleeping;
    uint32_t wakes = wanted > awake ? (uint32_t)hr_smaller(wanted - awake, shares) : 0;
    /* If one fails to start, fewer will do. */
    for (uint32_t i = 0; i < shares && wanted > workers->threads.started; ++i)
        hr_workers_add(&workers->threads, workers->maximum, "hr-transfer", work, workers);
    pthread_mutex_unlock(&workers->threads.lock);
    for (; wakes; --wakes)
        pthread_cond_signal(&workers->threads.wake);
}

int hr_chunk_workers_create(uint32_t threads, uint32_t io_uring, hr_chunk_workers **workers) {
    hr_chunk_workers *made = calloc(1, sizeof *made);
    if (!made)
        return hr_set_error(-ENOMEM, "out of memory for the transfers' threads");
    made->maximum = threads;
    hr_workers_init(&made->threads);
    STAILQ_INIT(&made->queue);
    int status = hr_io_system_create(io_uring, &made->system);
    if (!status)
        status = hr_workers_start(&made->threads, "hr-transfer", work, made);
    if (status)
        hr_chunk_workers_destroy(made);
    else
        *workers = made;
    return status;
}

bool hr_chunk_workers_destroy(hr_chunk_workers *workers) {
    if (!hr_workers_stop(&workers->threads, hr_deadline_ms(STOP_WAIT_MS)) ||
        !hr_io_system_destroy(workers->system, STOP_WAIT_MS))
        return false;
    hr_workers_destroy(&workers->threads);
    free(workers);
    return true;
}
