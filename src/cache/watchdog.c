/* The watchdog: the clock by which device threads time commands (see impl/queue/timeouts.h). It
 * ticks only as it runs, so a process that has been stopped does not wake to find everything
 * overdue. It also has the row tiers give memory back when others need it. */
#include <stdlib.h>

#include "backend/ram/allowance.h"
#include "base/clock.h"
#include "base/thread.h"
#include "cache/context.h"

enum {
    LONGEST_SLEEP = 50 * HR_MILLISECOND
};

typedef struct hr_watchdog {
    hr_context *context;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping;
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
    pthread_mutex_lock(&watchdog->lock);
    for (uint64_t sleeps = 1; !watchdog->stopping; ++sleeps) {
        uint64_t deadline = hr_now() + tick / sleeps_per_tick;
        while (!watchdog->stopping &&
               hr_condition_wait_until(&watchdog->wake, &watchdog->lock, deadline)) {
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
    pthread_mutex_unlock(&watchdog->lock);
    return NULL;
}

static void free_watchdog(hr_watchdog *watchdog) {
    pthread_cond_destroy(&watchdog->wake);
    pthread_mutex_destroy(&watchdog->lock);
    free(watchdog);
}

int hr_watchdog_start(hr_context *context) {
    hr_watchdog *watchdog = calloc(1, sizeof *watchdog);
    if (!watchdog)
        return hr_set_error(-ENOMEM, "out of memory for the watchdog");
    watchdog->context = context;
    pthread_mutex_init(&watchdog->lock, NULL);
    hr_condition_init(&watchdog->wake);
    int status = hr_thread_start(&watchdog->thread, "hr-watchdog", watch, watchdog);
    if (status)
        free_watchdog(watchdog);
    else
        context->watchdog = watchdog;
    return status;
}

void hr_watchdog_stop(hr_context *context) {
    hr_watchdog *watchdog = context->watchdog;
    if (!watchdog)
        return;
    pthread_mutex_lock(&watchdog->lock);
    watchdog->stopping = true;
    pthread_cond_signal(&watchdog->wake);
    pthread_mutex_unlock(&watchdog->lock);
    pthread_join(watchdog->thread, NULL);
    free_watchdog(watchdog);
}
