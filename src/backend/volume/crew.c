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
    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_cond_t helper_left;
    hr_io_queue queue;
    uint32_t queued;
    uint32_t idle;
    uint32_t started;
    bool stopping;
    struct {
        void (*work)(hr_hand *hand, void *state, uint32_t index);
        void *state;
        uint32_t next;
        uint32_t count;
        uint32_t helpers;
    } spread;
    pthread_t threads[MAX_THREADS];
} hr_pool_crew;

/* With the lock held. */
static void work_on_spread(hr_pool_crew *crew, hr_hand *hand) {
    while (crew->spread.next < crew->spread.count) {
        uint32_t index = crew->spread.next++;
        pthread_mutex_unlock(&crew->lock);
        crew->spread.work(hand, crew->spread.state, index);
        pthread_mutex_lock(&crew->lock);
    }
}

static void rest(hr_pool_crew *crew, hr_hand *hand) {
    ++crew->idle;
    if (hand->executor && hr_executor_busy(hand->executor)) {
        hr_condition_wait_until(&crew->wake, &crew->lock, hr_now() + POLL_NAP);
        hr_executor_poll(hand->executor); /* for operations that were given up on */
    } else {
        pthread_cond_wait(&crew->wake, &crew->lock);
    }
    --crew->idle;
}

static void *serve(void *argument) {
    hr_pool_crew *crew = argument;
    hr_hand hand;
    prctl(PR_SET_TIMERSLACK, HR_MICROSECOND);
    int status = hr_hand_open(crew->pool, &hand);
    pthread_mutex_lock(&crew->lock);
    while (!crew->stopping) {
        hr_io *io = hr_io_queue_pop(&crew->queue);
        if (io) {
            --crew->queued;
            pthread_mutex_unlock(&crew->lock);
            if (io->kind == HR_IO_WRITE)
                hr_buffer_write(io->owner, io);
            else
                io->done(io, status ? status : hr_read_carefully(&hand, io->owner, io));
            pthread_mutex_lock(&crew->lock);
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
    pthread_mutex_unlock(&crew->lock);
    hr_hand_close(&hand);
    return NULL;
}

/* With the lock held. Fewer threads will do. */
static void start_thread(hr_pool_crew *crew) {
    if (crew->started < MAX_THREADS &&
        hr_thread_start(&crew->threads[crew->started], "hr-volume", serve, crew) == 0)
        ++crew->started;
}

int hr_pool_crew_create(hr_drives *pool) {
    hr_pool_crew *crew = pool->crew = calloc(1, sizeof *crew);
    if (!crew)
        return hr_no_memory();
    crew->pool = pool;
    pthread_mutex_init(&crew->lock, NULL);
    hr_condition_init(&crew->wake);
    hr_condition_init(&crew->helper_left);
    return 0;
}

void hr_pool_crew_stop(hr_drives *pool) {
    hr_pool_crew *crew = pool->crew;
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->wake);
    pthread_mutex_unlock(&crew->lock);
    for (uint32_t i = 0; i < crew->started; ++i)
        pthread_join(crew->threads[i], NULL);
    pthread_cond_destroy(&crew->wake);
    pthread_cond_destroy(&crew->helper_left);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
    pool->crew = NULL;
}

void hr_pool_crew_submit(hr_volume *volume, hr_io *io) {
    hr_pool_crew *crew = volume->pool->crew;
    io->owner = volume;
    pthread_mutex_lock(&crew->lock);
    if (crew->queued >= crew->idle)
        start_thread(crew);
    bool taken = crew->started > 0;
    if (taken) {
        hr_io_queue_push(&crew->queue, io);
        ++crew->queued;
        pthread_cond_signal(&crew->wake);
    }
    pthread_mutex_unlock(&crew->lock);
    if (!taken)
        io->done(io, -ENOMEM);
}

void hr_pool_crew_spread(hr_hand *hand, uint32_t count,
                         void (*work)(hr_hand *hand, void *state, uint32_t index), void *state) {
    hr_pool_crew *crew = hand->pool->crew;
    pthread_mutex_lock(&crew->lock);
    crew->spread.work = work;
    crew->spread.state = state;
    crew->spread.next = 0;
    crew->spread.count = count;
    for (uint32_t helper = 1; helper < count && helper <= MAX_HELPERS; ++helper) {
        if (helper > crew->idle && crew->started < MAX_HELPERS)
            start_thread(crew);
        pthread_cond_signal(&crew->wake);
    }
    work_on_spread(crew, hand);
    while (crew->spread.helpers)
        pthread_cond_wait(&crew->helper_left, &crew->lock);
    pthread_mutex_unlock(&crew->lock);
}
