/* Where the counters lie: the context's shards, and then each store's. The first stores, which are
 * most often the only ones, get the most, so that all 2,048 fit in under a megabyte. */
#ifndef HEADRACE_CACHE_COUNTERS_H
#define HEADRACE_CACHE_COUNTERS_H

#include "cache/context.h"

/* That of the store with this index. Its last is the one before the next store's first. */
uint32_t hr_first_shard(uint32_t index);

/* Set the HR_COUNTERS `sums` to those of a run of shards, or of a store's. */
int hr_counters_sum(hr_context *context, uint32_t first, uint32_t end, uint64_t *sums);
int hr_counters_sum_store(const hr_store *store, uint64_t *sums);

void hr_ram_counts_add(hr_ram_counts *total, hr_ram_counts counts);

/* Gives a store that has its index its counters. */
int hr_counters_start(hr_store *store);

/* Adds what the store's RAM tier has counted to the context's totals, before the tier goes. Needs
 * `lock`. */
void hr_counters_retire(hr_store *store);

#endif
