/* The pinned memory behind the chunks. */
#ifndef HEADRACE_TRANSFER_POOL_H
#define HEADRACE_TRANSFER_POOL_H

#include "device/device.h"

typedef struct hr_pinned_pool {
    char *memory;
    size_t bytes;
    void *mapping; /* NULL if the device allocated it */
} hr_pinned_pool;

int hr_pinned_pool_create(hr_device *device, size_t bytes, hr_pinned_pool *pool);

/* Does nothing to a zeroed pool. */
void hr_pinned_pool_destroy(hr_device *device, hr_pinned_pool *pool);

#endif
