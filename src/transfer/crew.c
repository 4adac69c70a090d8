/* The threads that run chunks on back ends. They start as the work calls for them. */
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/thread.h"
#include "transfer/pipeline.h"

enum {
    SPIN_TIME = 100 * HR_MICROSECOND, /* after the last work, before a thread sleeps or naps */
    NAP_DIVISOR = 8,                  /* a nap is this fraction of the time without work */
    LONGEST_NAP = HR_MILLISECOND,
    STOP_WAIT_MS = 2000
};

struct hr_crew {
    /* Not the engine's: a stuck thread keeps it, and neither's operations queue behind the other's.
     */
    hr_io_system *system;
    uint32_t maximum;
    atomic_uint queued;  /* shares; written under the lock */
    atomic_uint working; /* threads that are starting one */

    pthread_mutex_t lock;
    pthread_cond_t wake;
    hr_chunks queue;
    uint32_t started;
    uint32_t sleeping;
    bool stopping;
    pthread_t threads[];
};

/* Every idle thread sees a new chunk at once, while the conductor still has the lock. Were they to
 * sleep on it, the conductor would pay for a wake-up with each chunk. */
static hr_chunk *take(hr_crew *crew, uint32_t *share) {
    if (!atomic_load_explicit(&crew->queued, memory_order_relaxed) ||
        pthread_mutex_trylock(&crew->lock) != 0)
        return NULL;
    hr_chunk *chunk = STAILQ_FIRST(&crew->queue);
    if (chunk) {
        *share = chunk->shares_taken++;
        if (chunk->shares_taken == chunk->shares)
            STAILQ_REMOVE_HEAD(&crew->queue, link);
        atomic_fetch_sub_explicit(&crew->queued, 1, memory_order_relaxed);
        atomic_fetch_add_explicit(&crew->working, 1, memory_order_relaxed);
    }
    pthread_mutex_unlock(&crew->lock);
    return chunk;
}

/* Until `deadline` if the thread has operations to poll. Returns false when it is time to stop. */
static bool rest(hr_crew *crew, bool busy, uint64_t deadline) {
    pthread_mutex_lock(&crew->lock);
    bool has_work = !STAILQ_EMPTY(&crew->queue);
    bool goes_on = has_work || busy || !crew->stopping;
    if (goes_on && !has_work) {
        ++crew->sleeping;
        if (busy)
            hr_condition_wait_until(&crew->wake, &crew->lock, deadline);
        else
            pthread_cond_wait(&crew->wake, &crew->lock);
        --crew->sleeping;
    }
    pthread_mutex_unlock(&crew->lock);
    return goes_on;
}

static void *work(void *argument) {
    hr_crew *crew = argument;
    hr_executor *executor = NULL;
    prctl(PR_SET_TIMERSLACK, HR_MICROSECOND);
    uint64_t last_work = hr_now();
    for (bool goes_on = true; goes_on;) {
        bool busy = executor && hr_executor_busy(executor);
        uint32_t share = 0;
        hr_chunk *chunk = take(crew, &share);
        if (chunk) {
            int status = executor ? 0 : hr_executor_create(crew->system, &executor);
            if (status)
                hr_chunk_end_one(chunk, status);
            else
                hr_chunk_run(chunk, share, executor);
            atomic_fetch_sub_explicit(&crew->working, 1, memory_order_relaxed);
        }
        bool polled = executor && hr_executor_poll(executor);
        uint64_t now = hr_now();
        if (chunk || polled) {
            last_work = now;
        } else if (now - last_work < SPIN_TIME) {
            sched_yield();
        } else {
            uint64_t until = now + hr_smaller((now - last_work) / NAP_DIVISOR, LONGEST_NAP);
            goes_on =
                rest(crew, busy, busy ? hr_smaller(until, hr_executor_next_due(executor)) : 0);
        }
    }
    hr_executor_destroy(executor);
    return NULL;
}

/* Under the lock. */
static int start_thread(hr_crew *crew) {
    int status = hr_thread_start(&crew->threads[crew->started], "hr-transfer", work, crew);
    crew->started += !status;
    return status;
}

void hr_crew_give(hr_crew *crew, hr_chunk *chunk) {
    uint32_t shares = chunk->shares;
    pthread_mutex_lock(&crew->lock);
    STAILQ_INSERT_TAIL(&crew->queue, chunk, link);
    uint32_t wanted = atomic_fetch_add_explicit(&crew->queued, shares, memory_order_relaxed) +
                      shares + atomic_load_explicit(&crew->working, memory_order_relaxed);
    /* Waking a thread costs the conductor more than the rest of a chunk does. */
    uint32_t awake = crew->started - crew->sleeping;
    uint32_t wakes = wanted > awake ? (uint32_t)hr_smaller(wanted - awake, shares) : 0;
    /* If one fails to start, the crew does with fewer. */
    for (uint32_t i = 0; i < shares && wanted > crew->started && crew->started < crew->maximum; ++i)
        start_thread(crew);
    pthread_mutex_unlock(&crew->lock);
    for (; wakes; --wakes)
        pthread_cond_signal(&crew->wake);
}

int hr_crew_create(uint32_t threads, uint32_t io_uring, hr_crew **crew) {
    hr_crew *made = calloc(1, sizeof *made + threads * sizeof *made->threads);
    if (!made)
        return hr_set_error(-ENOMEM, "out of memory for the transfers' threads");
    made->maximum = threads;
    pthread_mutex_init(&made->lock, NULL);
    hr_condition_init(&made->wake);
    STAILQ_INIT(&made->queue);
    int status = hr_io_system_create(io_uring, &made->system);
    pthread_mutex_lock(&made->lock);
    if (!status)
        status = start_thread(made);
    pthread_mutex_unlock(&made->lock);
    if (status)
        hr_crew_destroy(made);
    else
        *crew = made;
    return status;
}

bool hr_crew_destroy(hr_crew *crew) {
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->wake);
    pthread_mutex_unlock(&crew->lock);
    uint64_t deadline = hr_now() + (uint64_t)STOP_WAIT_MS * HR_MILLISECOND;
    bool stopped = true;
    for (uint32_t i = 0; i < crew->started; ++i)
        stopped &= hr_thread_join_by(crew->threads[i], deadline);
    if (!stopped || !hr_io_system_destroy(crew->system, STOP_WAIT_MS))
        return false;
    pthread_cond_destroy(&crew->wake);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
    return true;
}
