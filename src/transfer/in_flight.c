/* Tickets: which batches are running, which have failed, and waiting for them. A ticket that is in
 * neither list has succeeded, so one that nobody waits for costs nothing. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/thread.h"
#include "transfer/batch.h"

enum {
    REMEMBERED_FAILURES = 1024,
    SHORT_GRACE = HR_SECOND
};

static void let_go(hr_batch *batch) {
    if (!--batch->holders)
        hr_batch_free(batch);
}

static int tell(hr_batch *batch) {
    batch->told = true;
    if (!batch->status)
        return 0;
    return hr_set_error(batch->status, "%s",
                        batch->message ? batch->message : hr_failure_cause(batch->status));
}

hr_transfer_ticket hr_in_flight_enter(hr_transfers *transfers, hr_batch *batch) {
    pthread_mutex_lock(&transfers->lock);
    hr_transfer_ticket ticket = batch->ticket = ++transfers->newest;
    ++batch->holders;
    TAILQ_INSERT_TAIL(&transfers->running, batch, in_table);
    pthread_mutex_unlock(&transfers->lock);
    return ticket;
}

/* The oldest goes, unless hr_check() has yet to report it. */
static void forget_a_failure(hr_transfers *transfers) {
    hr_batch *old = TAILQ_FIRST(&transfers->failed);
    if (!old->told)
        old = TAILQ_NEXT(old, in_table);
    for (size_t i = 0; old->writes && !old->collected && i < old->count; ++i)
        if (old->parts[i].store)
            old->parts[i].store->transfers->lost_write = old->status;
    TAILQ_REMOVE(&transfers->failed, old, in_table);
    --transfers->failed_count;
    if (old->ticket > transfers->forgotten)
        transfers->forgotten = old->ticket;
    let_go(old);
}

void hr_in_flight_end(hr_transfers *transfers, hr_batch *batch) {
    pthread_mutex_lock(&transfers->lock);
    TAILQ_REMOVE(&transfers->running, batch, in_table);
    batch->ended = true;
    if (batch->holders > 1)
        pthread_cond_broadcast(&transfers->changed);
    if (batch->status) {
        if (transfers->failed_count == REMEMBERED_FAILURES)
            forget_a_failure(transfers);
        TAILQ_INSERT_TAIL(&transfers->failed, batch, in_table);
        ++transfers->failed_count;
    } else {
        let_go(batch);
    }
    pthread_mutex_unlock(&transfers->lock);
}

void hr_in_flight_hold(hr_store *store, bool writes, int change) {
    hr_transfers *transfers = store->context->transfers;
    pthread_mutex_lock(&transfers->lock);
    transfers->held += (uint32_t)change;
    store->transfers->held += (uint32_t)change;
    store->transfers->held_writes += writes ? (uint32_t)change : 0;
    pthread_cond_broadcast(&transfers->changed);
    pthread_mutex_unlock(&transfers->lock);
}

/* The caller has the lock, and holds the batch. */
static void wait_until(hr_transfers *transfers, const hr_batch *batch, uint64_t deadline) {
    while (!batch->ended && deadline == HR_NO_DEADLINE)
        pthread_cond_wait(&transfers->changed, &transfers->lock);
    while (!batch->ended && hr_now() < deadline)
        hr_condition_wait_until(&transfers->changed, &transfers->lock, deadline);
}

static int collect(hr_transfers *transfers, hr_batch *batch, uint64_t deadline) {
    wait_until(transfers, batch, deadline);
    batch->collected = batch->ended;
    int status =
        batch->ended ? tell(batch) : hr_set_error(-EINPROGRESS, "the transfer has not ended yet");
    let_go(batch);
    return status;
}

static hr_batch *find(const hr_transfers *transfers, hr_transfer_ticket ticket) {
    hr_batch *batch = TAILQ_FIRST(&transfers->running);
    while (batch && batch->ticket < ticket)
        batch = TAILQ_NEXT(batch, in_table);
    if (batch && batch->ticket == ticket)
        return batch;
    batch = TAILQ_FIRST(&transfers->failed);
    while (batch && batch->ticket != ticket)
        batch = TAILQ_NEXT(batch, in_table);
    return batch;
}

int hr_in_flight_await(hr_transfers *transfers, hr_transfer_ticket ticket, uint64_t deadline) {
    int status = 0;
    pthread_mutex_lock(&transfers->lock);
    hr_batch *batch = find(transfers, ticket);
    if (batch) {
        ++batch->holders;
        status = collect(transfers, batch, deadline);
    } else if (ticket > transfers->newest) {
        status = hr_set_error(-EINVAL, "the context never gave the ticket %" PRIu64, ticket);
    } else if (ticket && ticket <= transfers->forgotten) {
        status = hr_set_error(-ESTALE,
                              "the transfer's outcome is no longer known: over %d have "
                              "failed since",
                              REMEMBERED_FAILURES);
    }
    pthread_mutex_unlock(&transfers->lock);
    return status;
}

int hr_in_flight_await_held(hr_transfers *transfers, hr_batch *batch) {
    pthread_mutex_lock(&transfers->lock);
    int status = collect(transfers, batch, HR_NO_DEADLINE);
    pthread_mutex_unlock(&transfers->lock);
    return status;
}

static bool concerns(const hr_batch *batch, const hr_store *store, hr_settling settling) {
    if (settling == HR_SETTLE_WRITES && !batch->writes)
        return false;
    for (size_t i = 0; store && i < batch->count; ++i)
        if (batch->parts[i].store == store)
            return true;
    return !store;
}

/* Under the lock. Later batches are not waited for, so it ends while others keep starting them. */
static void wait_for_batches(hr_transfers *transfers, const hr_store *store, hr_settling settling,
                             uint64_t deadline) {
    hr_transfer_ticket last = transfers->newest;
    for (hr_batch *batch = TAILQ_FIRST(&transfers->running); batch && batch->ticket <= last;) {
        if (!concerns(batch, store, settling)) {
            batch = TAILQ_NEXT(batch, in_table);
            continue;
        }
        ++batch->holders;
        wait_until(transfers, batch, deadline);
        bool ended = batch->ended;
        let_go(batch);
        batch = ended ? TAILQ_FIRST(&transfers->running) : NULL;
    }
}

static void wait_for_all(hr_transfers *transfers, uint64_t deadline) {
    pthread_mutex_lock(&transfers->lock);
    wait_for_batches(transfers, NULL, HR_SETTLE_ALL, deadline);
    pthread_mutex_unlock(&transfers->lock);
}

void hr_transfers_wait(hr_context *context) {
    wait_for_all(context->transfers, HR_NO_DEADLINE);
}

void hr_transfers_wait_aborted(hr_context *context) {
    wait_for_all(context->transfers, hr_deadline_ms(context->options.timeout_ms));
}

void hr_transfers_settle(hr_store *store, hr_settling settling) {
    hr_context *context = store->context;
    hr_transfers *transfers = context->transfers;
    pthread_mutex_lock(&transfers->lock);
    wait_for_batches(transfers, store, settling, HR_NO_DEADLINE);
    const uint32_t *held =
        settling == HR_SETTLE_WRITES ? &store->transfers->held_writes : &store->transfers->held;
    uint64_t grace = (uint64_t)context->options.timeout_ms * HR_MILLISECOND;
    /* A read that is held delays nothing but the freeing of its store. */
    if (!store->transfers->held_writes ||
        hr_host_load32(&context->signals->mailbox.aborted, HR_RELAXED))
        grace = hr_smaller(grace, SHORT_GRACE);
    uint64_t deadline = hr_now() + grace;
    while (*held && hr_condition_wait_until(&transfers->changed, &transfers->lock, deadline)) {
    }
    pthread_mutex_unlock(&transfers->lock);
}

bool hr_transfers_hold(const hr_store *store) {
    hr_transfers *transfers = store->context->transfers;
    pthread_mutex_lock(&transfers->lock);
    bool holds = store->transfers->held != 0;
    pthread_mutex_unlock(&transfers->lock);
    return holds;
}

/* A failure that a thread is waiting for is that thread's to take. */
int hr_transfers_check(hr_context *context, const hr_store *store) {
    hr_transfers *transfers = context->transfers;
    int status = 0;
    pthread_mutex_lock(&transfers->lock);
    for (hr_batch *batch = TAILQ_FIRST(&transfers->failed); batch;
         batch = TAILQ_NEXT(batch, in_table)) {
        if (batch->told || batch->holders > 1 || !concerns(batch, store, HR_SETTLE_ALL))
            continue;
        status = status ? status : tell(batch);
        batch->told = true;
    }
    pthread_mutex_unlock(&transfers->lock);
    return status;
}

void hr_in_flight_strike(hr_transfers *transfers, const hr_store *store, hr_settling which) {
    for (hr_batch *batch = TAILQ_FIRST(&transfers->failed); batch;
         batch = TAILQ_NEXT(batch, in_table))
        for (size_t i = 0; i < batch->count; ++i)
            if (batch->parts[i].store == store && (which == HR_SETTLE_ALL || batch->writes))
                batch->parts[i].store = NULL;
}

int hr_transfers_check_writes(hr_store *store) {
    hr_transfers *transfers = store->context->transfers;
    pthread_mutex_lock(&transfers->lock);
    int status = store->transfers->lost_write;
    if (status)
        hr_set_error(status, "%s: an earlier write failed: %s", store->name,
                     hr_failure_cause(status));
    store->transfers->lost_write = 0;
    for (hr_batch *batch = TAILQ_FIRST(&transfers->failed); batch;
         batch = TAILQ_NEXT(batch, in_table)) {
        if (batch->collected || !concerns(batch, store, HR_SETTLE_WRITES))
            continue;
        status = status ? status : tell(batch);
        batch->told = true;
    }
    hr_in_flight_strike(transfers, store, HR_SETTLE_WRITES);
    if (!status && store->transfers->held_writes)
        status = hr_set_error(-ETIMEDOUT, "%s: it still holds a write that was given up on",
                              store->name);
    pthread_mutex_unlock(&transfers->lock);
    return status;
}
