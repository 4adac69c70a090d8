#include "backend/ram/drain.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "backend/ram/parts.h"
#include "backend/ram/writer.h"
#include "base/clock.h"
#include "base/thread.h"

enum {
    MAX_THREADS = 4, /* so that a drive that hangs holds up no other */
    STOP_WAIT = 2 * HR_SECOND
};

struct hr_drains {
    hr_io_system *system;
    atomic_bool ready; /* Some thread has all that a pass needs. */
    atomic_bool excused;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, hr_ram) queue;
    hr_ram *running[MAX_THREADS];
    pthread_t threads[MAX_THREADS];
    uint32_t started;
    uint32_t settled; /* how many have set themselves up, or failed to */
    uint32_t idle;
    bool stopping;
};

hr_drains *hr_drains_create(hr_io_system *system) {
    hr_drains *drains = calloc(1, sizeof *drains);
    if (!drains)
        return NULL;
    drains->system = system;
    pthread_mutex_init(&drains->lock, NULL);
    hr_condition_init(&drains->changed);
    STAILQ_INIT(&drains->queue);
    return drains;
}

bool hr_drains_stop(hr_drains *drains) {
    pthread_mutex_lock(&drains->lock);
    drains->stopping = true;
    pthread_cond_broadcast(&drains->changed);
    pthread_mutex_unlock(&drains->lock);
    uint64_t deadline = hr_now() + STOP_WAIT;
    bool stopped = true;
    for (uint32_t i = 0; i < drains->started; ++i)
        stopped &= hr_thread_join_by(drains->threads[i], deadline);
    return stopped;
}

void hr_drains_free(hr_drains *drains) {
    if (!drains)
        return;
    pthread_cond_destroy(&drains->changed);
    pthread_mutex_destroy(&drains->lock);
    free(drains);
}

bool hr_drains_take_excuse(hr_drains *drains) {
    return atomic_exchange_explicit(&drains->excused, false, memory_order_relaxed);
}

void hr_drain_excuse_flush(hr_ram *ram) {
    atomic_store_explicit(&ram->store.drains->excused, true, memory_order_relaxed);
}

/* Called with the lock, which it lets go of meanwhile. */
static void run_next_pass(hr_drains *drains, hr_writer *writer, hr_ram **running) {
    hr_ram *ram = *running = STAILQ_FIRST(&drains->queue);
    hr_drain_state *drain = &ram->drain;
    STAILQ_REMOVE_HEAD(&drains->queue, drain.in_queue);
    ++drain->begun;
    pthread_mutex_unlock(&drains->lock);
    int status = hr_writer_run_pass(writer, ram);
    pthread_mutex_lock(&drains->lock);
    *running = NULL;
    drain->status = status == -EINPROGRESS ? -EIO : status;
    if (++drain->ended < drain->wanted)
        STAILQ_INSERT_TAIL(&drains->queue, ram, drain.in_queue);
    pthread_cond_broadcast(&drains->changed);
}

static void *run_thread(void *argument) {
    hr_drains *drains = argument;
    hr_writer *writer = hr_writer_create(drains->system);
    pthread_mutex_lock(&drains->lock);
    hr_ram **running = &drains->running[drains->settled++];
    if (writer)
        atomic_store_explicit(&drains->ready, true, memory_order_relaxed);
    pthread_cond_broadcast(&drains->changed);
    while (writer && !drains->stopping) {
        if (!STAILQ_EMPTY(&drains->queue)) {
            run_next_pass(drains, writer, running);
            continue;
        }
        ++drains->idle;
        pthread_cond_wait(&drains->changed, &drains->lock);
        --drains->idle;
    }
    pthread_mutex_unlock(&drains->lock);
    if (writer)
        hr_writer_destroy(writer);
    return NULL;
}

/* Under the lock. */
static void add_thread(hr_drains *drains) {
    if (drains->started == drains->settled && drains->started < MAX_THREADS && !drains->stopping)
        drains->started +=
            hr_thread_start(&drains->threads[drains->started], "hr-drain", run_thread, drains) == 0;
}

static bool is_ready(const hr_drains *drains) {
    return atomic_load_explicit(&drains->ready, memory_order_relaxed);
}

bool hr_drain_prepare(hr_ram *ram) {
    hr_drains *drains = ram->store.drains;
    if (is_ready(drains))
        return true;
    pthread_mutex_lock(&drains->lock);
    if (!is_ready(drains))
        add_thread(drains);
    while (drains->settled < drains->started)
        pthread_cond_wait(&drains->changed, &drains->lock);
    pthread_mutex_unlock(&drains->lock);
    return is_ready(drains);
}

/* Under the lock. */
static uint64_t request(hr_drains *drains, hr_ram *ram) {
    hr_drain_state *drain = &ram->drain;
    if (atomic_load_explicit(&drain->stopping, memory_order_relaxed))
        return UINT64_MAX;
    if (drain->wanted == drain->ended) {
        if (!drains->idle || !STAILQ_EMPTY(&drains->queue))
            add_thread(drains);
        STAILQ_INSERT_TAIL(&drains->queue, ram, drain.in_queue);
        pthread_cond_broadcast(&drains->changed);
    }
    return drain->wanted = drain->begun + 1;
}

uint64_t hr_drain_request(hr_ram *ram) {
    hr_drains *drains = ram->store.drains;
    pthread_mutex_lock(&drains->lock);
    uint64_t pass = request(drains, ram);
    pthread_mutex_unlock(&drains->lock);
    return pass;
}

void hr_drain_suggest(hr_ram *ram) {
    hr_drains *drains = ram->store.drains;
    pthread_mutex_lock(&drains->lock);
    if (ram->drain.ended == ram->drain.wanted && !ram->drain.status)
        request(drains, ram);
    pthread_mutex_unlock(&drains->lock);
}

int hr_drain_wait(hr_ram *ram, uint64_t pass, uint64_t deadline) {
    hr_drains *drains = ram->store.drains;
    const hr_drain_state *drain = &ram->drain;
    pthread_mutex_lock(&drains->lock);
    while (drain->ended < pass && pass <= drain->wanted && deadline &&
           hr_condition_wait_until(&drains->changed, &drains->lock, deadline)) {
    }
    int status = drain->ended >= pass   ? drain->status
                 : pass > drain->wanted ? -ECANCELED
                                        : -EINPROGRESS;
    pthread_mutex_unlock(&drains->lock);
    return status;
}

bool hr_drain_stands_still(hr_ram *ram, uint64_t *seen) {
    hr_drains *drains = ram->store.drains;
    uint64_t progress = 0;
    bool sorting = false;
    pthread_mutex_lock(&drains->lock);
    bool queued = ram->drain.begun == ram->drain.ended;
    for (uint32_t i = 0; i < MAX_THREADS; ++i) {
        const hr_ram *other = drains->running[i];
        if (other && (queued || other == ram)) {
            progress += atomic_load_explicit(&other->drain.progress, memory_order_relaxed);
            sorting |= !atomic_load_explicit(&other->drain.writing, memory_order_relaxed);
        }
    }
    bool starting = queued && (drains->idle || drains->settled < drains->started);
    pthread_mutex_unlock(&drains->lock);
    bool still = !sorting && !starting && progress == *seen;
    *seen = progress;
    return still;
}

bool hr_drain_stop(hr_ram *ram) {
    hr_drains *drains = ram->store.drains;
    hr_drain_state *drain = &ram->drain;
    pthread_mutex_lock(&drains->lock);
    bool again = atomic_exchange_explicit(&drain->stopping, true, memory_order_relaxed);
    if (drain->wanted > drain->begun && drain->begun == drain->ended)
        STAILQ_REMOVE(&drains->queue, ram, hr_ram, drain.in_queue);
    drain->wanted = drain->begun;
    pthread_mutex_unlock(&drains->lock);
    return hr_drain_wait(ram, drain->wanted, again ? 0 : hr_now() + STOP_WAIT) != -EINPROGRESS;
}
