/* The process's writable stores, and flushing them when it exits. */
#include <stdio.h>
#include <unistd.h>

#include "api/api.h"
#include "base/clock.h"
#include "base/exit_gate.h"

/* Held for the whole of a flush, so that no store on the list can be freed meanwhile. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, hr_store) writers = LIST_HEAD_INITIALIZER(writers);

static void forget_parents_stores(void) {
    pthread_mutex_init(&lock, NULL);
    LIST_INIT(&writers);
}

/* Not the wait for the device that hr_close() makes: a program may leave a kernel running. */
static void wait_for_default_stream(hr_context *context) {
    hr_device *device = &context->device;
    uint64_t deadline = hr_deadline_ms(context->options.timeout_ms);
    while (device->operations->stream_is_busy(device, NULL) &&
           hr_sleep_before(deadline, HR_MILLISECOND)) {
    }
}

/* As in hr_close(), an abort must not cost the dirty lines. */
static int flush(hr_store *store) {
    hr_context *context = store->context;
    uint32_t *aborted = &context->signals->mailbox.aborted;
    wait_for_default_stream(context);
    hr_transfers_settle(store, HR_SETTLE_WRITES);
    uint32_t was_aborted = hr_atomic_swap32(aborted, 0, HR_RELAXED);
    pthread_rwlock_rdlock(&context->layout);
    int status = hr_store_flush_locked(store, context->device.side_stream);
    pthread_rwlock_unlock(&context->layout);
    hr_atomic_or32(aborted, was_aborted, HR_RELAXED);
    return status ? status : hr_transfers_check_writes(store);
}

int hr_flush_all(void) {
    hr_saved_error saved = hr_error_save(0);
    pthread_mutex_lock(&lock);
    for (hr_store *store = LIST_FIRST(&writers); store; store = LIST_NEXT(store, among_writers))
        if (store->context->process == getpid())
            hr_error_keep_first(&saved, flush(store));
    pthread_mutex_unlock(&lock);
    return saved.status ? hr_error_restore(&saved) : 0;
}

/* No caller is left to return a failure to, so this is the one place where the library prints. */
static void flush_at_exit(void) {
    if (hr_flush_all() == 0)
        return;
    fprintf(stderr, "headrace: writes were lost at exit: %s\n", hr_last_error());
    hr_exit_gate_fail();
}

static void watch_process(void) {
    pthread_atfork(NULL, NULL, forget_parents_stores);
}

void hr_exit_add(hr_store *store) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!store->state.writable)
        return;
    pthread_once(&once, watch_process);
    hr_exit_gate_run_first(flush_at_exit, store->context->device.number != HR_DEVICE_CPU);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&writers, store, among_writers);
    pthread_mutex_unlock(&lock);
}

void hr_exit_remove(hr_store *store) {
    if (!store->state.writable)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(store, among_writers);
    pthread_mutex_unlock(&lock);
}
