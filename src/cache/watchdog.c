/* The watchdog: the clock by which device threads time commands (see impl/queue/timeouts.h). It
 * ticks only as it runs, so a process that has been stopped does not wake to find everything
 * overdue. It also has the row tiers give memory back when others need it. */
#include <stdlib.h>

#include "backend/ram/allowance.h"
#include "base/workers.h"
#include "cache/context.h"

enum {
    LONGEST_SLEEP = 50 * HR_MILLISECOND
};

typedef struct hr_watchdog {
    hr_context *context;
    hr_workers thread;
} hr_watchdog;

void hr_watchdog_abort_commands(hr_context *context, const hr_store *only) {
    pthread_mutex_lock(&context->lock);
    for (uint32_t i = 0; i < HR_MAX_STORES; ++i) {
        const hr_store *store = context->stores[i];
        if (store && (!only || store == only) && store->space.backend->operations->abort)
            store->space.backend->operations->abort(store->space.backend);
    }
    pthread_mutex_unlock(&context->lock);
}

static void shrink_tiers(hr_context *context) {
    pthread_mutex_lock(&context->lock);
    for (uint32_t i = 0; i < HR_MAX_STORES; ++i)
        if (context->stores[i])
            hr_ram_shrink(context->stores[i]->space.ram);
    pthread_mutex_unlock(&context->lock);
}

static void *watch(void *argument) {
    hr_watchdog *watchdog = argument;
    hr_context *context = watchdog->context;
    hr_mailbox *mailbox = &context->signals->mailbox;
    uint64_t tick = (uint64_t)context->options.timeout_ms * HR_MILLISECOND / HR_TICKS_PER_TIMEOUT;
    uint64_t sleeps_per_tick = (tick + LONGEST_SLEEP - 1) / LONGEST_SLEEP;
    uint32_t overdue = 0;
    pthread_mutex_lock(&watchdog->thread.lock);
    for (uint64_t sleeps = 1; !watchdog->thread.stopping; ++sleeps) {
        uint64_t deadline = hr_now() + tick / sleeps_per_tick;
        while (!watchdog->thread.stopping && hr_workers_sleep(&watchdog->thread, deadline)) {
        }
        if (hr_host_load32(&mailbox->overdue, HR_RELAXED) != overdue) {
            overdue = hr_host_load32(&mailbox->overdue, HR_RELAXED);
            hr_watchdog_abort_commands(context, NULL);
            hr_engine_wake_helper(context->initiator.engine);
        }
        if (hr_allowance_exceeded())
            shrink_tiers(context);
        /* A flush takes as long as the dirty rows in RAM do, so the clock waits for those. */
        if (sleeps % sleeps_per_tick == 0 &&
            !hr_drains_take_excuse(hr_engine_drains(context->initiator.engine)))
            hr_atomic_bump32(&mailbox->tick, 1, HR_RELAXED);
    }
    pthread_mutex_unlock(&watchdog->thread.lock);
    return NULL;
}

int hr_watchdog_start(hr_context *context) {
    hr_watchdog *watchdog = context->watchdog = calloc(1, sizeof *watchdog);
    if (!watchdog)
        return hr_set_error(-ENOMEM, "out of memory for the watchdog");
    watchdog->context = context;
    hr_workers_init(&watchdog->thread);
    return hr_workers_start(&watchdog->thread, "hr-watchdog", watch, watchdog);
}

void hr_watchdog_stop(hr_context *context) {
    hr_watchdog *watchdog = context->watchdog;
    if (!watchdog)
        return;
    hr_workers_stop(&watchdog->thread, HR_NO_DEADLINE);
    hr_workers_destroy(&watchdog->thread);
    free(watchdog);
}
