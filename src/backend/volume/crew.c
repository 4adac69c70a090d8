#include "backend/volume/crew.h"

#include <sys/prctl.h>

#include "backend/volume/buffer.h"
#include "backend/volume/read.h"
#include "io/queue.h"

enum {
    MAX_THREADS = 16,
    MAX_HELPERS = MAX_THREADS / 2, /* Writes to a hung member must leave threads for reads. */
    POLL_NAP = 5 * HR_MILLISECOND
};

typedef struct hr_pool_crew {
    hr_drives *pool;
    hr_workers threads;
    pthread_cond_t helper_left;
    hr_io_queue queue;
    uint32_t queued;
    struct {
        void (*work)(hr_hand *hand, void *state, uint32_t index);
        void *state;
        uint32_t next;
        uint32_t count;
        uint32_t helpers;
    } spread;
} hr_pool_crew;

/* With the lock held. */
static void work_on_spread(hr_pool_crew *crew, hr_hand *hand) {
    while (crew->spread.next < crew->spread.count) {
        uint32_t index = crew->spread.next++;
        pthread_mutex_unlock(&crew->threads.lock);
        crew->spread.work(hand, crew->spread.state, index);
        pthread_mutex_lock(&crew->threads.lock);
    }
}

static void rest(hr_pool_crew *crew, hr_hand *hand) {
    bool busy = hand->executor && hr_executor_busy(hand->executor);
    hr_workers_sleep(&crew->threads, busy ? hr_now() + POLL_NAP : HR_NO_DEADLINE);
    if (busy)
        hr_executor_poll(hand->executor); /* for operations that were given up on */
}

static void *serve(void *argument) {
    hr_pool_crew *crew = argument;
    hr_hand hand;
    prctl(PR_SET_TIMERSLACK, HR_MICROSECOND);
    int status = hr_hand_open(crew->pool, &hand);
    pthread_mutex_lock(&crew->threads.lock);
    while (!crew->threads.stopping) {
        hr_io *io = hr_io_queue_pop(&crew->queue);
        if (io) {
            --crew->queued;
            pthread_mutex_unlock(&crew->threads.lock);
            if (io->kind == HR_IO_WRITE)
                hr_buffer_write(io->owner, io);
            else
                io->done(io, status ? status : hr_read_carefully(&hand, io->owner, io));
            pthread_mutex_lock(&crew->threads.lock);
        } else if (!status && crew->spread.next < crew->spread.count &&
                   crew->spread.helpers < MAX_HELPERS) {
            ++crew->spread.helpers;
            work_on_spread(crew, &hand);
            --crew->spread.helpers;
            pthread_cond_signal(&crew->helper_left);
        } else {
            rest(crew, &hand);
        }
    }
    pthread_mutex_unlock(&crew->threads.lock);
    hr_hand_close(&hand);
    return NULL;
}

int hr_pool_crew_create(hr_drives *pool) {
    hr_pool_crew *crew = pool->crew = calloc(1, sizeof *crew);
    if (!crew)
        return hr_no_memory();
    crew->pool = pool;
    hr_workers_init(&crew->threads);
    hr_condition_init(&crew->helper_left);
    return 0;
}

void hr_pool_crew_stop(hr_drives *pool) {
    hr_pool_crew *crew = pool->crew;
    if (!crew)
        return;
    hr_workers_stop(&crew->threads, HR_NO_DEADLINE);
    pthread_cond_destroy(&crew->helper_left);
    hr_workers_destroy(&crew->threads);
    free(crew);
    pool->crew = NULL;
}

void hr_pool_crew_submit(hr_volume *volume, hr_io *io) {
    hr_pool_crew *crew = volume->pool->crew;
    io->owner = volume;
    pthread_mutex_lock(&crew->threads.lock);
    if (crew->queued >= crew->threads.sleeping) /* Fewer threads will do. */
        hr_workers_add(&crew->threads, MAX_THREADS, "hr-volume", serve, crew);
    bool taken = crew->threads.started > 0;
    if (taken) {
        hr_io_queue_push(&crew->queue, io);
        ++crew->queued;
        pthread_cond_signal(&crew->threads.wake);
    }
    pthread_mutex_unlock(&crew->threads.lock);
    if (!taken)
        io->done(io, -ENOMEM);
}

void hr_pool_crew_spread(hr_hand *hand, uint32_t count,
                         void (*work)(hr_hand *hand, void *state, uint32_t index), void *state) {
    hr_pool_crew *crew = hand->pool->crew;
    pthread_mutex_lock(&crew->threads.lock);
    crew->spread.work = work;
    crew->spread.state = state;
    crew->spread.next = 0;
    crew->spread.count = count;
    for (uint32_t helper = 1; helper < count && helper <= MAX_HELPERS; ++helper) {
        if (helper > crew->threads.sleeping)
            hr_workers_add(&crew->threads, MAX_HELPERS, "hr-volume", serve, crew);
        pthread_cond_signal(&crew->threads.wake);
    }
    work_on_spread(crew, hand);
    while (crew->spread.helpers)
        pthread_cond_wait(&crew->helper_left, &crew->threads.lock);
    pthread_mutex_unlock(&crew->threads.lock);
}
