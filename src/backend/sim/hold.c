#include "backend/sim/hold.h"

#include <errno.h>

#include "backend/sim/settings.h"
#include "backend/stripe/stripe.h"

enum {
    POLL_SLEEP = 50 * HR_MICROSECOND,
    STOP_WAIT_MS = 10000
};

/* The operation reaches the inner store only now, so a read fills its buffer late, as it would on a
 * real drive that had stalled. */
static void run_late(const hr_sim_hold *hold, hr_io *io, hr_executor **executor) {
    int status = *executor ? 0 : hr_executor_create(hold->system, executor);
    if (status)
        io->done(io, status);
    else
        hold->inner->operations->start(hold->inner, io, *executor);
}

static void *release_hung(void *argument) {
    hr_sim_hold *hold = argument;
    hr_executor *executor = NULL;
    pthread_mutex_lock(&hold->thread.lock);
    for (;;) {
        const hr_io *first = hold->thread.stopping ? NULL : hold->hung.first;
        hr_io *due = first && first->due <= hr_now() ? hr_io_queue_pop(&hold->hung) : NULL;
        if (due || (executor && hr_executor_busy(executor))) {
            pthread_mutex_unlock(&hold->thread.lock);
            if (due)
                run_late(hold, due, &executor);
            else if (!hr_executor_poll(executor))
                hr_sleep(POLL_SLEEP);
            pthread_mutex_lock(&hold->thread.lock);
        } else if (hold->thread.stopping) {
            break;
        } else {
            hr_workers_sleep(&hold->thread, first ? first->due : HR_NO_DEADLINE);
        }
    }
    pthread_mutex_unlock(&hold->thread.lock);
    hr_executor_destroy(executor);
    return NULL;
}

int hr_sim_hold_open(hr_sim_hold *hold, hr_backend *inner, uint64_t hang_for) {
    *hold = (hr_sim_hold){.hang_for = hang_for, .inner = inner};
    hr_workers_init(&hold->thread);
    if (hang_for == HR_SIM_NEVER)
        return 0;
    /* A system of its own, because a hang may outlast the engine's. */
    int status = hr_io_system_create(HR_OFF, &hold->system);
    return status ? status : hr_workers_start(&hold->thread, "hr-sim", release_hung, hold);
}

void hr_sim_hold_close(hr_sim_hold *hold) {
    hr_workers_stop(&hold->thread, HR_NO_DEADLINE);
    hr_io_system_destroy(hold->system, STOP_WAIT_MS);
    for (hr_io *io; (io = hr_io_queue_pop(&hold->lost)) || (io = hr_io_queue_pop(&hold->hung));)
        hr_stripe_drop(io);
    hr_workers_destroy(&hold->thread);
}

void hr_sim_hold_lose(hr_sim_hold *hold, hr_io *io) {
    pthread_mutex_lock(&hold->thread.lock);
    hr_io_queue_push(&hold->lost, io);
    pthread_mutex_unlock(&hold->thread.lock);
}

void hr_sim_hold_hang(hr_sim_hold *hold, hr_io *io) {
    pthread_mutex_lock(&hold->thread.lock);
    io->due = hold->thread.started ? hr_now() + hold->hang_for : HR_SIM_NEVER;
    hr_io_queue_push(&hold->hung, io);
    pthread_cond_signal(&hold->thread.wake);
    pthread_mutex_unlock(&hold->thread.lock);
}

void hr_sim_hold_abort(hr_sim_hold *hold) {
    pthread_mutex_lock(&hold->thread.lock);
    hr_io_queue lost = hold->lost;
    hold->lost = (hr_io_queue){0};
    pthread_mutex_unlock(&hold->thread.lock);
    for (hr_io *io; (io = hr_io_queue_pop(&lost));)
        io->done(io, -ETIMEDOUT);
}
