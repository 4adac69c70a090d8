/* The life of a context's transfers, and changing their settings. */
#include <stdlib.h>

#include "base/thread.h"
#include "transfer/cufile.h"
#include "transfer/pipeline.h"

static hr_pipeline *pipeline_of(const hr_transfers *transfers) {
    return transfers ? atomic_load_explicit(&transfers->pipeline, memory_order_acquire) : NULL;
}

int hr_transfers_create(hr_context *context) {
    hr_device *device = &context->device;
    hr_move_arguments nothing = {0};
    int status = hr_move_launch(context, &nothing, device->side_stream);
    if (status || (status = device->operations->wait_stream(device, device->side_stream)))
        return status;
    hr_transfers *made = calloc(1, sizeof *made);
    if (!made)
        return hr_set_error(-ENOMEM, "out of memory for the transfers");
    made->options = (hr_transfer_options)HR_TRANSFER_OPTIONS_INIT;
    pthread_rwlock_init(&made->configuring, NULL);
    pthread_mutex_init(&made->registering, NULL);
    pthread_mutex_init(&made->lock, NULL);
    pthread_mutex_init(&made->watching, NULL);
    hr_condition_init(&made->changed);
    TAILQ_INIT(&made->running);
    TAILQ_INIT(&made->failed);
    context->transfers = made;
    return 0;
}

bool hr_transfers_stop(hr_context *context) {
    hr_pipeline *pipeline = pipeline_of(context->transfers);
    return !pipeline || hr_pipeline_stop(pipeline);
}

void hr_transfers_free(hr_context *context, bool stopped) {
    hr_transfers *transfers = context->transfers;
    if (!transfers)
        return;
    if (stopped && pipeline_of(transfers))
        hr_pipeline_free(pipeline_of(transfers));
    hr_buffers_release(context);
    for (hr_batch *batch = TAILQ_FIRST(&transfers->failed), *next = NULL; batch; batch = next) {
        next = TAILQ_NEXT(batch, in_table);
        hr_batch_free(batch);
    }
    pthread_cond_destroy(&transfers->changed);
    pthread_mutex_destroy(&transfers->watching);
    pthread_mutex_destroy(&transfers->lock);
    pthread_mutex_destroy(&transfers->registering);
    pthread_rwlock_destroy(&transfers->configuring);
    free(transfers);
}

int hr_transfers_attach(hr_store *store) {
    hr_bypass_watch_writes(store);
    store->transfers = calloc(1, sizeof *store->transfers);
    return store->transfers ? 0 : hr_set_error(-ENOMEM, "%s: out of memory", store->name);
}

void hr_transfers_forget(hr_store *store) {
    hr_transfers *transfers = store->context->transfers;
    if (!store->transfers)
        return;
    hr_cufile_close(store);
    /* A later store may get the same address, and must not inherit these failures. */
    pthread_mutex_lock(&transfers->lock);
    hr_in_flight_strike(transfers, store, HR_SETTLE_ALL);
    pthread_mutex_unlock(&transfers->lock);
    free(store->transfers);
}

void hr_transfers_count(hr_context *context, hr_stats *stats) {
    hr_transfers *transfers = context->transfers;
    stats->bytes_read += atomic_load_explicit(&transfers->bytes_read, memory_order_relaxed);
    stats->bytes_written += atomic_load_explicit(&transfers->bytes_written, memory_order_relaxed);
    stats->timeouts += atomic_load_explicit(&transfers->timeouts, memory_order_relaxed);
}

/* With `configuring` written, so nothing can start. The next transfer makes a new pipeline. */
static int retire_pipeline(hr_context *context) {
    hr_transfers *transfers = context->transfers;
    pthread_mutex_lock(&transfers->lock);
    bool busy = !TAILQ_EMPTY(&transfers->running) || transfers->held;
    pthread_mutex_unlock(&transfers->lock);
    if (busy)
        return hr_set_error(-EBUSY, "cannot change the settings while a transfer is under way");
    pthread_mutex_lock(&context->changing);
    hr_pipeline *pipeline =
        atomic_exchange_explicit(&transfers->pipeline, NULL, memory_order_relaxed);
    if (pipeline && hr_pipeline_stop(pipeline))
        hr_pipeline_free(pipeline);
    pthread_mutex_unlock(&context->changing);
    return 0;
}

int hr_transfer_configure(hr_context *context, const hr_transfer_options *options) {
    hr_transfer_options settings;
    int status = hr_context_usable(context, __func__);
    if (status || (status = hr_settings_resolve(context, options, &settings)))
        return status;
    settings.size = sizeof settings;
    pthread_rwlock_wrlock(&context->transfers->configuring);
    status = retire_pipeline(context);
    if (!status)
        context->transfers->options = settings;
    pthread_rwlock_unlock(&context->transfers->configuring);
    return status;
}
