/* What the workloads share in their use of stores. */
#ifndef TENSORFILE_STORES_H
#define TENSORFILE_STORES_H

#include "headrace/headrace.h"

/* The line size for reading items of `item_bytes` at random. `cache_bytes` is the value given in
 * hr_options. Where it can, a line holds whole items. */
uint32_t store_line_for(uint64_t item_bytes, uint64_t cache_bytes);

/* Reads a small range that lies inside the store into ordinary host memory. Unlike hr_store_read(),
 * it starts no threads and makes no pool of buffers. */
int store_read(hr_context *context, hr_store *store, uint64_t offset, size_t bytes, void *to);

#endif
