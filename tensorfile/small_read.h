/* The one read that finding a tensor makes of a store. */
#ifndef TENSORFILE_SMALL_READ_H
#define TENSORFILE_SMALL_READ_H

#include "headrace/headrace.h"

/* Reads a small range that lies inside the store into ordinary host memory. Unlike hr_store_read(),
 * it starts no threads and makes no pool of buffers. */
int hr_small_read(hr_context *context, hr_store *store, uint64_t offset, size_t bytes, void *to);

#endif
