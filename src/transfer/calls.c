/* The public calls that start batches and wait for them. */
#include "base/clock.h"
#include "transfer/pipeline.h"

/* Gives the batch its ticket and hands it over, unless it is empty. With `held`, the caller goes on
 * holding it, and so is sure to learn its outcome. */
static int hand_over(hr_pipeline *pipeline, hr_batch *batch, unsigned flags, void *stream,
                     hr_transfer_ticket *ticket, hr_batch **held) {
    hr_context *context = pipeline->context;
    hr_device *device = &context->device;
    int status = 0;
    if (batch->count && flags & HR_TRANSFER_AFTER_STREAM)
        status = device->operations->mark(device, stream, &batch->event);
    if (status || !batch->count) {
        if (batch->event)
            device->operations->destroy_event(device, batch->event);
        hr_batch_free(batch);
        return status;
    }
    if (held) {
        batch->holders = 1;
        *held = batch;
    }
    *ticket = hr_in_flight_enter(context->transfers, batch);
    hr_progress_submit(pipeline, batch);
    return 0;
}

static int start(hr_context *context, const hr_extent *extents, size_t count, unsigned flags,
                 void *stream, hr_transfer_ticket *ticket, hr_batch **held) {
    hr_pipeline *pipeline = NULL;
    hr_batch *batch = NULL;
    pthread_rwlock_rdlock(&context->transfers->configuring);
    int status = hr_pipeline_get(context, &pipeline);
    if (!status)
        status =
            hr_batch_plan(&pipeline->settings, extents, count, flags & HR_TRANSFER_WRITE, &batch);
    if (!status)
        status = hand_over(pipeline, batch, flags, stream, ticket, held);
    pthread_rwlock_unlock(&context->transfers->configuring);
    return status;
}

int hr_transfer_start(hr_context *context, const hr_extent *extents, size_t count, unsigned flags,
                      uint64_t *counts, hr_transfer_ticket *ticket, void *stream) {
    int status = hr_context_usable(context, __func__);
    if (status)
        return status;
    if (!ticket)
        return hr_set_error(-EINVAL, "hr_transfer_start: the place for the ticket is NULL");
    *ticket = 0;
    status = hr_extents_check(context, extents, count, flags, counts);
    return status || !count ? status : start(context, extents, count, flags, stream, ticket, NULL);
}

int hr_transfer_wait(hr_context *context, hr_transfer_ticket ticket) {
    int status = hr_context_usable(context, __func__);
    return status ? status : hr_in_flight_await(context->transfers, ticket, HR_NO_DEADLINE);
}

int hr_transfer_test(hr_context *context, hr_transfer_ticket ticket, uint32_t milliseconds) {
    int status = hr_context_usable(context, __func__);
    return status ? status
                  : hr_in_flight_await(context->transfers, ticket, hr_deadline_ms(milliseconds));
}

static int move_and_wait(const char *call, hr_extent extent, unsigned direction, void *stream) {
    hr_context *context = extent.store ? extent.store->context : NULL;
    hr_transfer_ticket ticket = 0;
    hr_batch *batch = NULL;
    int status = hr_context_usable(context, call);
    if (status || !context || (status = hr_extents_check(context, &extent, 1, direction, NULL)) ||
        (status = start(context, &extent, 1, direction | HR_TRANSFER_AFTER_STREAM, stream, &ticket,
                        &batch)))
        return status;
    return batch ? hr_in_flight_await_held(context->transfers, batch) : 0;
}

int hr_store_read(hr_store *store, uint64_t offset, uint64_t bytes, void *to, uint64_t *count,
                  void *stream) {
    hr_extent extent = {store, offset, bytes, to};
    int status = move_and_wait(__func__, extent, HR_TRANSFER_READ, stream);
    if (count)
        *count = status ? 0 : hr_extent_bytes(&extent);
    return status;
}

int hr_store_write(hr_store *store, uint64_t offset, uint64_t bytes, const void *from,
                   void *stream) {
    return move_and_wait(__func__, (hr_extent){store, offset, bytes, (void *)from},
                         HR_TRANSFER_WRITE, stream);
}
