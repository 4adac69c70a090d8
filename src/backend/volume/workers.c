#include "backend/volume/workers.h"

#include <sys/prctl.h>

#include "backend/volume/buffer.h"
#include "backend/volume/read.h"
#include "io/queue.h"

enum {
    MAX_THREADS = 16,
    MAX_HELPERS = MAX_THREADS / 2, /* Writes to a hung member must leave threads for reads. */
    POLL_SLEEP = 5 * HR_MILLISECOND
};

typedef struct hr_pool_workers {
    hr_drives *pool;
    hr_workers threads;
    pthread_cond_t helper_left;
    hr_io_queue queue;
    uint32_t queued;
    struct {
        void (*work)(hr_io_channel *channel, void *state, uint32_t index);
        void *state;
        uint32_t next;
        uint32_t count;
        uint32_t helpers;
    } spread;
} hr_pool_workers;

/* With the lock held. */
static void work_on_spread(hr_pool_workers *workers, hr_io_channel *channel) {
    while (workers->spread.next < workers->spread.count) {
        uint32_t index = workers->spread.next++;
        pthread_mutex_unlock(&workers->threads.lock);
        workers->spread.work(channel, workers->spread.state, index);
        pthread_mutex_lock(&workers->threads.lock);
    }
}

static void rest(hr_pool_workers *workers, hr_io_channel *channel) {
    bool busy = channel->executor && hr_executor_busy(channel->executor);
    hr_workers_sleep(&workers->threads, busy ? hr_now() + POLL_SLEEP : HR_NO_DEADLINE);
    if (busy)
        hr_executor_poll(channel->executor); /* for operations that were given up on */
}

static void *serve(void *argument) {
    hr_pool_workers *workers = argument;
    hr_io_channel channel;
    prctl(PR_SET_TIMERSLACK, HR_MICROSECOND);
    int status = hr_io_channel_open(workers->pool, &channel);
    pthread_mutex_lock(&workers->threads.lock);
    while (!workers->threads.stopping) {
        hr_io *io = hr_io_queue_pop(&workers->queue);
        if (io) {
            --workers->queued;
            pthread_mutex_unlock(&workers->threads.lock);
            if (io->kind == HR_IO_WRITE)
                hr_buffer_write(io->owner, io);
            else
                io->done(io, status ? status : hr_read_carefully(&channel, io->owner, io));
            pthread_mutex_lock(&workers->threads.lock);
        } else if (!status && workers->spread.next < workers->spread.count &&
                   workers->spread.helpers < MAX_HELPERS) {
            ++workers->spread.helpers;
            work_on_spread(workers, &channel);
            --workers->spread.helpers;
            pthread_cond_signal(&workers->helper_left);
        } else {
            rest(workers, &channel);
        }
    }
    pthread_mutex_unlock(&workers->threads.lock);
    hr_io_channel_close(&channel);
    return NULL;
}

int hr_pool_workers_create(hr_drives *pool) {
    hr_pool_workers *workers = pool->workers = calloc(1, sizeof *workers);
    if (!workers)
        return hr_no_memory();
    workers->pool = pool;
    hr_workers_init(&workers->threads);
    hr_condition_init(&workers->helper_left);
    return 0;
}

void hr_pool_workers_stop(hr_drives *pool) {
    hr_pool_workers *workers = pool->workers;
    if (!workers)
        return;
    hr_workers_stop(&workers->threads, HR_NO_DEADLINE);
    pthread_cond_destroy(&workers->helper_left);
    hr_workers_destroy(&workers->threads);
    free(workers);
    pool->workers = NULL;
}

void hr_pool_workers_submit(hr_volume *volume, hr_io *io) {
    hr_pool_workers *workers = volume->pool->workers;
    io->owner = volume;
    pthread_mutex_lock(&workers->threads.lock);
    if (workers->queued >= workers->threads.sleeping) /* Fewer threads will do. */
        hr_workers_add(&workers->threads, MAX_THREADS, "hr-volume", serve, workers);
    bool taken = workers->threads.started > 0;
    if (taken) {
        hr_io_queue_push(&workers->queue, io);
        ++workers->queued;
        pthread_cond_signal(&workers->threads.wake);
    }
    pthread_mutex_unlock(&workers->threads.lock);
    if (!taken)
        io->done(io, -ENOMEM);
}

void hr_pool_workers_spread(hr_io_channel *channel, uint32_t count,
                            void (*work)(hr_io_channel *channel, void *state, uint32_t index),
                            void *state) {
    hr_pool_workers *workers = channel->pool->workers;
    pthread_mutex_lock(&workers->threads.lock);
    workers->spread.work = work;
    workers->spread.state = state;
    workers->spread.next = 0;
    workers->spread.count = count;
    for (uint32_t helper = 1; helper < count && helper <= MAX_HELPERS; ++helper) {
        if (helper > workers->threads.sleeping)
            hr_workers_add(&workers->threads, MAX_HELPERS, "hr-volume", serve, workers);
        pthread_cond_signal(&workers->threads.wake);
    }
    work_on_spread(workers, channel);
    while (workers->spread.helpers)
        pthread_cond_wait(&workers->helper_left, &workers->threads.lock);
    pthread_mutex_unlock(&workers->threads.lock);
}
