/* Memory, groups and grids for the caller's own kernels. */
#include "api/api.h"

enum {
    BLOCK_THREADS = 256,
    LARGEST_GROUP = 1 << 30
};

int hr_alloc(hr_context *context, hr_memory kind, size_t bytes, void **memory) {
    int status = hr_context_usable(context, __func__);
    if (status)
        return status;
    if (!memory || (kind != HR_MEMORY_DEVICE && kind != HR_MEMORY_PINNED))
        return hr_set_error(-EINVAL, "hr_alloc: %s",
                            memory ? "no such kind of memory" : "NULL place");
    return context->device.operations->allocate(&context->device, kind, bytes ? bytes : 1, memory);
}

void hr_free(hr_context *context, void *memory) {
    if (!memory || hr_context_usable(context, __func__) != 0)
        return;
    hr_share_forget(context, memory);
    context->device.operations->release(&context->device, memory);
}

int hr_memcpy(hr_context *context, void *to, const void *from, size_t bytes, void *stream) {
    int status = hr_context_usable(context, __func__);
    if (status || !bytes)
        return status;
    if (!to || !from)
        return hr_set_error(-EINVAL, "hr_memcpy: a buffer is NULL");
    return context->device.operations->copy(&context->device, to, from, bytes, stream);
}

int hr_alloc_headed(hr_context *context, const void *header, size_t header_bytes, size_t rest_bytes,
                    void **memory) {
    *memory = NULL;
    int status = hr_alloc(context, HR_MEMORY_DEVICE, header_bytes + rest_bytes, memory);
    if (!status)
        status = hr_memcpy(context, *memory, header, header_bytes, context->device.side_stream);
    if (status)
        hr_free(context, *memory);
    return status;
}

int hr_group_create(hr_context *context, uint32_t capacity, hr_group **group) {
    int status = hr_context_usable(context, __func__);
    if (status)
        return status;
    if (!group || capacity > LARGEST_GROUP)
        return hr_set_error(-EINVAL, "hr_group_create: %s",
                            group ? "the capacity is over 2^30" : "NULL place");
    uint32_t entries = 1;
    while (entries < capacity)
        entries *= 2;
    hr_mailbox *mailbox = &context->signals->mailbox;
    hr_group header = {.foreign_flags = {&mailbox->foreign, &mailbox->news},
                       .stamp = HR_STAMP,
                       .context = context->control,
                       .capacity = capacity,
                       .entry_mask = entries - 1};
    void *memory = NULL;
    status =
        hr_alloc_headed(context, &header, sizeof header, entries * sizeof(hr_group_entry), &memory);
    if (!status)
        *group = memory;
    return status;
}

int hr_sync(hr_context *context, void *stream) {
    int status = hr_context_usable(context, __func__);
    if (!status)
        status = context->device.operations->wait_stream(&context->device, stream);
    return status ? status : hr_check(context);
}

hr_grid hr_grid_for(const hr_context *context, uint64_t items) {
    if (!context)
        return (hr_grid){0, 0, NULL};
    const hr_device *device = &context->device;
    uint64_t threads =
        hr_smaller(items ? items : 1, (uint64_t)device->processors * device->processor_threads);
    return (hr_grid){(uint32_t)((threads + BLOCK_THREADS - 1) / BLOCK_THREADS), BLOCK_THREADS,
                     NULL};
}

uint32_t hr_processor_count(const hr_context *context) {
    return context ? context->device.processors : 0;
}
