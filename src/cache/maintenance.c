/* Host-side cache operations, each of which is a kernel or a few. */
#include <sched.h>

#include "cache/context.h"

static uint32_t take_word(hr_context *context) {
    for (;; sched_yield()) {
        uint32_t unused = ~hr_atomic_load32(&context->maintenance_words, HR_RELAXED);
        uint32_t bit = unused & (0 - unused);
        if (bit && !(hr_atomic_or32(&context->maintenance_words, bit, HR_ACQUIRE) & bit))
            return hr_first(bit);
    }
}

static hr_grid grid_of(const hr_context *context, const hr_store *store, hr_maintenance task) {
    if (context->device.number == HR_DEVICE_CPU)
        return (hr_grid){1, 1, NULL};
    if (task == HR_MAINTENANCE_SYNC || task == HR_MAINTENANCE_FIND_HELD ||
        task == HR_MAINTENANCE_NONE)
        return (hr_grid){1, 32, NULL};
    uint64_t items = context->state.slot_count + context->state.request_count;
    if (store)
        items = (uint64_t)store->state.cache.set_count * store->state.cache.ways +
                (uint64_t)store->state.host_cache.set_count * store->state.host_cache.ways;
    uint64_t blocks = hr_smaller(items / HR_MAINTENANCE_BLOCK + 1, context->device.processors);
    return (hr_grid){(uint32_t)blocks, HR_MAINTENANCE_BLOCK, NULL};
}

int hr_maintain(hr_context *context, const hr_store *store, hr_maintenance task, void *stream) {
    hr_device *device = &context->device;
    uint32_t word = take_word(context);
    hr_maintenance_arguments arguments = {context->control,
                                          store ? hr_store_on_device(store) : NULL,
                                          &context->signals->maintenance_errors[word], task};
    hr_host_store32(arguments.error, 0, HR_RELAXED);
    hr_grid grid = grid_of(context, store, task);
    grid.stream = stream;
    if (task == HR_MAINTENANCE_WRITE_BACK)
        hr_engine_wake(context->initiator.engine);
    int status = device->operations->launch(device, &hr_maintenance_kernel, grid, &arguments);
    if (!status)
        status = device->operations->wait_stream(device, stream);
    int error = (int)hr_host_load32(arguments.error, HR_RELAXED);
    hr_atomic_and32(&context->maintenance_words, ~(1U << word), HR_RELEASE);
    if (status || !error)
        return status;
    if (task == HR_MAINTENANCE_FIND_HELD || !store)
        return hr_set_error(-error, "a store still holds commands that timed out");
    if (task == HR_MAINTENANCE_WRITE_BACK || task == HR_MAINTENANCE_SYNC)
        return hr_store_failed(store, -error,
                               task == HR_MAINTENANCE_SYNC ? "make writes durable"
                                                           : "write dirty lines back");
    return hr_set_error(-error, "%s: a running kernel is using one of its lines", store->name);
}

int hr_settle(hr_context *context) {
    int status = context->device.operations->wait_all(&context->device);
    return status ? status
                  : hr_maintain(context, NULL, HR_MAINTENANCE_DRAIN, context->device.side_stream);
}
