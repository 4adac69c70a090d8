/* Buffers that callers have registered. */
#include <stdlib.h>

#include "transfer/cufile.h"

typedef struct hr_registration {
    struct hr_registration *next;
    char *start;
    size_t bytes;
    bool pinned;
    bool with_cufile;
} hr_registration;

static hr_registration *find_overlap(const hr_transfers *transfers, const char *start,
                                     size_t bytes) {
    hr_registration *known = transfers->buffers;
    while (known && (uintptr_t)start - (uintptr_t)known->start >= known->bytes &&
           (uintptr_t)known->start - (uintptr_t)start >= bytes)
        known = known->next;
    return known;
}

char *hr_buffers_find(const hr_part *part) {
    hr_transfers *transfers = part->store->context->transfers;
    pthread_mutex_lock(&transfers->registering);
    const hr_registration *known = find_overlap(transfers, part->buffer, 1);
    bool holds = known && known->with_cufile &&
                 part->bytes <= known->bytes - (size_t)(part->buffer - known->start);
    char *start = holds ? known->start : NULL;
    pthread_mutex_unlock(&transfers->registering);
    return start;
}

static int attach(hr_context *context, uint32_t cufile, hr_registration *buffer) {
    hr_device *device = &context->device;
    hr_location location = HR_IN_PINNED;
    if (find_overlap(context->transfers, buffer->start, buffer->bytes))
        return hr_set_error(-EEXIST, "it overlaps one that is registered");
    int status = device->operations->locate(device, buffer->start, buffer->bytes, &location);
    if (!status && location == HR_IN_PAGEABLE) {
        status = device->operations->pin(device, buffer->start, buffer->bytes);
        buffer->pinned = !status;
    } else if (!status && location == HR_IN_GPU) {
        /* One that cuFile refuses still works, through cuFile's own buffers. */
        buffer->with_cufile = hr_cufile_register(device, cufile, buffer->start, buffer->bytes);
    }
    return status;
}

static void release(hr_context *context, hr_registration *buffer) {
    hr_device *device = &context->device;
    if (buffer->pinned)
        device->operations->unpin(device, buffer->start, buffer->bytes);
    if (buffer->with_cufile)
        hr_cufile_unregister(device, buffer->start);
    free(buffer);
}

int hr_buffer_register(hr_context *context, void *buffer, size_t bytes) {
    int status = hr_context_usable(context, __func__);
    if (status)
        return status;
    if (!buffer || !bytes || bytes > UINTPTR_MAX - (uintptr_t)buffer)
        return hr_set_error(-EINVAL, "hr_buffer_register: the buffer is NULL, empty or too long");
    hr_transfers *transfers = context->transfers;
    hr_registration *made = calloc(1, sizeof *made);
    if (!made)
        return hr_set_error(-ENOMEM, "out of memory to register a buffer");
    hr_transfer_options settings;
    pthread_rwlock_rdlock(&transfers->configuring);
    pthread_mutex_lock(&transfers->registering);
    *made = (hr_registration){.next = transfers->buffers, .start = buffer, .bytes = bytes};
    if ((status = hr_settings_resolve(context, &transfers->options, &settings)) ||
        (status = attach(context, settings.cufile, made)))
        free(made);
    else
        transfers->buffers = made;
    pthread_mutex_unlock(&transfers->registering);
    pthread_rwlock_unlock(&transfers->configuring);
    return status ? hr_set_error(status, "a buffer of %zu bytes: %s", bytes, hr_last_error()) : 0;
}

int hr_buffer_unregister(hr_context *context, void *buffer) {
    int status = hr_context_usable(context, __func__);
    if (status)
        return status;
    pthread_mutex_lock(&context->transfers->registering);
    hr_registration **link = &context->transfers->buffers;
    while (*link && (*link)->start != buffer)
        link = &(*link)->next;
    hr_registration *known = *link;
    if (known) {
        *link = known->next;
        release(context, known);
    } else {
        status = hr_set_error(-ENOENT, "hr_buffer_unregister: no registered buffer starts there");
    }
    pthread_mutex_unlock(&context->transfers->registering);
    return status;
}

void hr_buffers_release(hr_context *context) {
    for (hr_registration *known; (known = context->transfers->buffers);) {
        context->transfers->buffers = known->next;
        release(context, known);
    }
}
