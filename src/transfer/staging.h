/* The pinned memory behind the chunks. */
#ifndef HEADRACE_TRANSFER_STAGING_H
#define HEADRACE_TRANSFER_STAGING_H

#include "device/device.h"

typedef struct hr_staging {
    char *memory;
    size_t bytes;
    void *mapping; /* NULL if the device allocated it */
} hr_staging;

int hr_staging_create(hr_device *device, size_t bytes, hr_staging *staging);

/* Does nothing to a zeroed one. */
void hr_staging_destroy(hr_device *device, hr_staging *staging);

#endif
