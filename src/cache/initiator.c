/* What providers of rings may ask of a context. */
#include <inttypes.h>

#include "cache/context.h"

static hr_context *context_of(hr_initiator *initiator) {
    return (hr_context *)((char *)initiator - offsetof(hr_context, initiator));
}

static int pause_kernels(hr_initiator *initiator) {
    hr_context *context = context_of(initiator);
    pthread_rwlock_wrlock(&context->layout);
    hr_service_pause(context->service);
    return context->device.operations->wait_all(&context->device);
}

static void resume_kernels(hr_initiator *initiator) {
    hr_context *context = context_of(initiator);
    hr_service_resume(context->service);
    pthread_rwlock_unlock(&context->layout);
}

static int drain(hr_initiator *initiator) {
    return hr_settle(context_of(initiator));
}

static void count_bytes(hr_context *context, hr_memory kind, size_t change) {
    pthread_mutex_lock(&context->lock);
    *(kind == HR_MEMORY_PINNED ? &context->shared_bytes : &context->control_bytes) += change;
    pthread_mutex_unlock(&context->lock);
}

static int reserve(hr_initiator *initiator, hr_memory kind, size_t bytes) {
    hr_context *context = context_of(initiator);
    const hr_options *options = &context->options;
    bool pinned = kind == HR_MEMORY_PINNED;
    uint64_t budget = pinned ? options->pinned_bytes : options->gpu_bytes;
    uint64_t used =
        pinned ? hr_pinned_bytes(context) : context->control_bytes + options->cache_bytes;
    if (budget && used + bytes > budget)
        return hr_set_error(
            -ENOMEM, "the drive's rings need %zu bytes, and the %s budget has %" PRIu64 " left%s",
            bytes, pinned ? "pinned" : "GPU", budget - used,
            pinned ? "" : "; leave room with a smaller cache_bytes");
    count_bytes(context, kind, bytes);
    return 0;
}

static void unreserve(hr_initiator *initiator, hr_memory kind, size_t bytes) {
    count_bytes(context_of(initiator), kind, 0 - bytes);
}

void hr_initiator_init(hr_context *context) {
    static const hr_initiator_operations operations = {pause_kernels, resume_kernels, drain,
                                                       reserve, unreserve};
    context->initiator =
        (hr_initiator){.operations = &operations,
                       .options = &context->options,
                       .device = &context->device,
                       .state = &context->state,
                       .device_state = context->control,
                       .rings = &context->rings,
                       .lines = context->arena,
                       .request_reaping = context->service ? hr_service_request : NULL,
                       .reaper = context->service};
}
