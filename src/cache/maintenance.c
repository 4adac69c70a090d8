/* Host-side cache operations, each of which is a kernel or a few. */
#include <sched.h>
#include <stdio.h>

#include "cache/context.h"
#include "rows/rows.h"

static uint32_t take_word(hr_context *context) {
    for (;; sched_yield()) {
        uint32_t unused = ~hr_atomic_load32(&context->chore_words, HR_RELAXED);
        uint32_t bit = unused & (0 - unused);
        if (bit && !(hr_atomic_or32(&context->chore_words, bit, HR_ACQUIRE) & bit))
            return hr_first(bit);
    }
}

static hr_grid grid_of(const hr_context *context, const hr_store *store, hr_chore chore) {
    if (context->device.number == HR_DEVICE_CPU)
        return (hr_grid){1, 1, NULL};
    if (chore == HR_CHORE_SYNC || chore == HR_CHORE_FIND_HELD || chore == HR_CHORE_NONE)
        return (hr_grid){1, 32, NULL};
    uint64_t items = context->state.slot_count + context->state.request_count;
    if (store)
        items = (uint64_t)store->state.cache.set_count * store->state.cache.ways +
                (uint64_t)store->state.host_cache.set_count * store->state.host_cache.ways;
    uint64_t blocks = hr_smaller(items / HR_CHORE_BLOCK + 1, context->device.processors);
    return (hr_grid){(uint32_t)blocks, HR_CHORE_BLOCK, NULL};
}

static int store_failed(const hr_store *store, int status, const char *action) {
    char cause[2 * HR_EXPLANATION_BYTES];
    snprintf(cause, sizeof cause, "%s", hr_failure_cause(status));
    hr_failure_add_detail(store, status, cause, sizeof cause);
    return hr_set_error(status, "%s: cannot %s: %s", store->name, action, cause);
}

int hr_chore_run(hr_context *context, const hr_store *store, hr_chore chore, void *stream) {
    hr_device *device = &context->device;
    uint32_t word = take_word(context);
    hr_chore_arguments arguments = {context->control, store ? hr_store_on_device(store) : NULL,
                                    &context->signals->chore_errors[word], chore};
    hr_host_store32(arguments.error, 0, HR_RELAXED);
    hr_grid grid = grid_of(context, store, chore);
    grid.stream = stream;
    if (chore == HR_CHORE_WRITE_BACK)
        hr_engine_rouse(context->engine);
    int status = device->operations->launch(device, &hr_chore_kernel, grid, &arguments);
    if (!status)
        status = device->operations->wait_stream(device, stream);
    int error = (int)hr_host_load32(arguments.error, HR_RELAXED);
    hr_atomic_and32(&context->chore_words, ~(1U << word), HR_RELEASE);
    if (status || !error)
        return status;
    if (chore == HR_CHORE_FIND_HELD || !store)
        return hr_set_error(-error, "a store still holds commands that timed out");
    if (chore == HR_CHORE_WRITE_BACK || chore == HR_CHORE_SYNC)
        return store_failed(store, -error,
                            chore == HR_CHORE_SYNC ? "make writes durable"
                                                   : "write dirty lines back");
    return hr_set_error(-error, "%s: a running kernel is using one of its lines", store->name);
}

int hr_chore_clean(hr_store *store, void *stream) {
    hr_context *context = store->context;
    if (!store->state.writable)
        return 0;
    hr_file_set_check_header(&store->files, store->space.backend);
    hr_atomic_bump32(&context->signals->mailbox.pardons, 1, HR_RELAXED);
    /* Asynchronous writes that nobody waited for count too. */
    int status = hr_chore_run(context, NULL, HR_CHORE_DRAIN, stream);
    /* The RAM tier puts the lines in order. Commands take those that it has no room for. */
    if (status || (status = hr_rows_offload(store, stream)))
        return status;
    return hr_chore_run(context, store, HR_CHORE_WRITE_BACK, stream);
}

int hr_chore_flush(hr_store *store, void *stream) {
    hr_context *context = store->context;
    int status = hr_chore_clean(store, stream);
    if (status || !store->state.writable)
        return status;
    status = hr_ram_write_back(store->space.ram, context->options.timeout_ms,
                               &context->signals->mailbox.aborted);
    return status ? hr_failure_keep(store, store_failed(store, status, "write dirty lines back"))
                  : hr_chore_run(context, store, HR_CHORE_SYNC, stream);
}

int hr_chore_settle(hr_context *context) {
    int status = context->device.operations->wait_all(&context->device);
    return status ? status
                  : hr_chore_run(context, NULL, HR_CHORE_DRAIN, context->device.side_stream);
}

int hr_drain(hr_context *context, void *stream) {
    int status = hr_context_usable(context, __func__);
    if (status)
        return status;
    hr_transfers_wait(context);
    pthread_rwlock_rdlock(&context->layout);
    status = hr_chore_run(context, NULL, HR_CHORE_DRAIN, stream);
    pthread_rwlock_unlock(&context->layout);
    return status;
}

int hr_store_flush(hr_store *store, void *stream) {
    int status = hr_context_usable(store ? store->context : NULL, __func__);
    if (status || !store)
        return status;
    hr_transfers_settle(store, HR_SETTLE_WRITES);
    pthread_rwlock_rdlock(&store->context->layout);
    status = hr_chore_flush(store, stream);
    pthread_rwlock_unlock(&store->context->layout);
    if (!status)
        status = hr_transfers_check_writes(store);
    return status ? status : hr_file_set_check_kept(&store->files);
}

int hr_store_invalidate(hr_store *store, void *stream) {
    int status = hr_context_usable(store ? store->context : NULL, __func__);
    if (status || !store)
        return status;
    hr_context *context = store->context;
    atomic_store_explicit(&store->invalidated, true, memory_order_relaxed);
    hr_transfers_settle(store, HR_SETTLE_WRITES);
    /* This call deals with a change to a resident file, or else reports it itself. */
    pthread_mutex_lock(&context->lock);
    (void)hr_resident_check(store);
    pthread_mutex_unlock(&context->lock);
    if ((status = hr_file_set_revalidate(&store->files, store->space.backend, store->name,
                                         context->options.timeout_ms)))
        return status;
    if (store->flags & HR_RESIDENT) {
        pthread_mutex_lock(&context->changing);
        status = hr_resident_refresh(store);
        pthread_mutex_unlock(&context->changing);
        if (status)
            return status;
    }
    pthread_rwlock_rdlock(&context->layout);
    status = store->state.writable ? hr_chore_flush(store, stream)
                                   : hr_chore_run(context, NULL, HR_CHORE_DRAIN, stream);
    /* The outer tiers go first, so that they cannot refill the others. */
    if (!status)
        hr_ram_forget(store->space.ram, 0, store->state.bytes);
    if (!status && store->state.host_cache.set_count)
        status = hr_chore_run(context, store, HR_CHORE_INVALIDATE_HOST, stream);
    if (!status)
        status = hr_chore_run(context, store, HR_CHORE_INVALIDATE, stream);
    pthread_rwlock_unlock(&context->layout);
    return status;
}
