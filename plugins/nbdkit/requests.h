/* Clients' reads and writes, from any number of threads. Each returns 0, or a negative errno with
 * its cause in hr_last_error(). */
#ifndef PLUGINS_NBDKIT_REQUESTS_H
#define PLUGINS_NBDKIT_REQUESTS_H

#include <stdbool.h>

#include "headrace/headrace.h"

/* A store of a CPU context. */
typedef struct disk {
    hr_context *context;
    hr_store *store;
} disk;

int disk_read(const disk *self, uint64_t offset, uint32_t bytes, void *to);
int disk_write(const disk *self, uint64_t offset, uint32_t bytes, const void *from);

/* With `may_skip`, space that has never been written stays so. */
int disk_zero(const disk *self, uint64_t offset, uint32_t bytes, bool may_skip);

#endif
