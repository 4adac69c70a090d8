#include "cache/counters.h"

#include <string.h>

enum {
    WIDE_STORES = 8,
    NARROW_STORES = 64,
    NARROW_SHARDS = 16,
    SHARDS_AT_ONCE = 2 * HR_COUNTER_SHARDS
};

uint32_t hr_first_shard(uint32_t index) {
    uint32_t wide = (uint32_t)hr_smaller(index, WIDE_STORES);
    uint32_t narrow = (uint32_t)hr_smaller(index - wide, NARROW_STORES);
    return (1 + wide) * HR_COUNTER_SHARDS + narrow * NARROW_SHARDS + (index - wide - narrow);
}

int hr_counters_sum(hr_context *context, uint32_t first, uint32_t end, uint64_t *sums) {
    hr_device *device = &context->device;
    hr_counters shards[SHARDS_AT_ONCE];
    memset(sums, 0, sizeof(uint64_t) * HR_COUNTERS);
    for (uint32_t count = 0; first < end; first += count) {
        count = (uint32_t)hr_smaller(end - first, SHARDS_AT_ONCE);
        int status = device->operations->copy(device, shards, context->state.counters + first,
                                              count * sizeof *shards, device->side_stream);
        if (status)
            return status;
        for (uint32_t i = 0; i < count * HR_COUNTERS; ++i)
            sums[i % HR_COUNTERS] += shards[i / HR_COUNTERS].value[i % HR_COUNTERS];
    }
    return 0;
}

int hr_counters_sum_store(const hr_store *store, uint64_t *sums) {
    uint32_t index = store->state.index;
    return hr_counters_sum(store->context, hr_first_shard(index), hr_first_shard(index + 1), sums);
}

int hr_counters_start(hr_store *store) {
    hr_context *context = store->context;
    uint32_t index = store->state.index;
    store->state.counters = context->state.counters + hr_first_shard(index);
    store->state.shard_mask = hr_first_shard(index + 1) - hr_first_shard(index) - 1;
    if (index < hr_used_indexes(context))
        return hr_counters_sum_store(store, store->earlier_counts);
    hr_atomic_store32(&context->used_indexes, index + 1, HR_RELAXED);
    return 0;
}

void hr_ram_counts_add(hr_ram_counts *total, hr_ram_counts counts) {
    total->hits += counts.hits;
    total->hit_bytes += counts.hit_bytes;
    total->held_bytes += counts.held_bytes;
}

void hr_counters_retire(hr_store *store) {
    hr_ram_counts counts = hr_ram_count(store->space.ram);
    counts.held_bytes = 0;
    hr_ram_counts_add(&store->retired, counts);
    hr_ram_counts_add(&store->context->retired, counts);
}
