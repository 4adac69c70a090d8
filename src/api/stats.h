/* Where the counters lie: the context's shards, and then each store's. The first stores, which are
 * most often the only ones, get the most, so that all 2,048 fit in under a megabyte. */
#ifndef HEADRACE_API_STATS_H
#define HEADRACE_API_STATS_H

#include "cache/context.h"

/* That of the store with this index. Its last is the one before the next store's first. */
uint32_t hr_first_shard(uint32_t index);

/* Gives a store that has its index its counters. */
int hr_stats_start(hr_store *store);

/* Adds what the store's RAM tier has counted to the context's totals, before the tier goes. Needs
 * `lock`. */
void hr_stats_retire(hr_store *store);

#endif
