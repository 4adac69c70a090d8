/* Dividing the cache among line sizes, and each size's keys among stores. */
#include <inttypes.h>
#include <string.h>

#include "context/carve.h"
#include "context/context.h"

enum {
    ALIGNMENT = 128,
    FEWEST_LINES = 2,
    MOST_LINES = INT32_MAX / HR_MOST_WAYS * HR_MOST_WAYS
};

int hr_pools_create(hr_context *context) {
    hr_options *options = &context->options;
    hr_device *device = &context->device;
    uint64_t room = options->gpu_bytes ? options->gpu_bytes - context->control_bytes : UINT64_MAX;
    if (!options->cache_bytes)
        options->cache_bytes = options->gpu_bytes ? room : device->default_cache_bytes;
    if (options->cache_bytes > room)
        return hr_set_error(-ENOMEM,
                            "a cache of %" PRIu64 " bytes and %zu bytes of queues exceed the GPU "
                            "budget of %" PRIu64,
                            options->cache_bytes, context->control_bytes, options->gpu_bytes);
    int status = device->operations->allocate(device, HR_MEMORY_DEVICE, options->cache_bytes,
                                              (void **)&context->arena);
    if (!status && options->host_cache_bytes)
        status = device->operations->allocate(device, HR_MEMORY_PINNED, options->host_cache_bytes,
                                              (void **)&context->host_arena);
    return status;
}

/* Uses as many of `lines` as sets of one width can. */
static void carve_table(hr_carver *carver, hr_table *table, uint64_t lines, bool owners) {
    lines = hr_smaller(lines, MOST_LINES);
    uint64_t full_sets = lines / HR_MOST_WAYS;
    uint64_t narrow_ways = lines / (full_sets + 1);
    bool narrow = narrow_ways * (full_sets + 1) > full_sets * HR_MOST_WAYS;
    table->set_count = (uint32_t)(full_sets + narrow);
    table->ways = narrow ? (uint32_t)narrow_ways : HR_MOST_WAYS;
    lines = (uint64_t)table->set_count * table->ways;
    table->sets = hr_carve(carver, table->set_count * sizeof(hr_set), _Alignof(hr_set));
    table->lines = hr_carve(carver, lines * sizeof(hr_line), _Alignof(hr_set));
    table->owners = owners ? hr_carve(carver, lines * sizeof(uint16_t), sizeof(uint16_t)) : NULL;
}

static uint64_t line_count(const hr_table *table) {
    return (uint64_t)table->set_count * table->ways;
}

/* Lays a pool out in its share of each arena: both tables, then the lines. Gives the size of the
 * tables, or 0 if too few lines fit. */
static size_t carve_pool(const hr_context *context, hr_line_pool *pool, uint32_t index,
                         uint32_t count) {
    uint64_t share = context->options.cache_bytes / count / ALIGNMENT * ALIGNMENT;
    uint64_t host_share = context->options.host_cache_bytes / count / ALIGNMENT * ALIGNMENT;
    uint64_t table_bytes = sizeof(hr_line) + sizeof(uint16_t) + sizeof(hr_set) / HR_MOST_WAYS;
    hr_carver start = {context->arena + index * share, 0};
    /* The host tier's table may take half of the share. */
    carve_table(&start, &pool->host_cache,
                hr_smaller(host_share / pool->line_bytes, share / 2 / table_bytes), false);
    pool->host_cache.data = host_share ? context->host_arena + index * host_share : NULL;
    pool->host_cache.policy = pool->cache.policy = context->options.policy;
    uint64_t lines =
        start.used < share ? (share - start.used) / (pool->line_bytes + table_bytes) : 0;
    for (; lines >= FEWEST_LINES; --lines) {
        hr_carver carver = start;
        carve_table(&carver, &pool->cache, lines, true);
        size_t tables = carver.used;
        pool->cache.data =
            hr_carve(&carver, line_count(&pool->cache) * pool->line_bytes, ALIGNMENT);
        if (carver.used <= share)
            return tables;
    }
    return 0;
}

static const hr_line_pool *find_pool(const hr_line_pool *pools, uint32_t count,
                                     uint32_t line_bytes) {
    for (uint32_t i = 0; i < count; ++i)
        if (pools[i].line_bytes == line_bytes)
            return &pools[i];
    return NULL;
}

int hr_store_publish(hr_store *store) {
    hr_context *context = store->context;
    const hr_line_pool *pool =
        find_pool(context->pools, context->pool_count, store->state.line_bytes);
    store->state.cache = pool->cache;
    store->state.host_cache = store->state.resident ? (hr_table){0} : pool->host_cache;
    return context->device.operations->copy(&context->device, hr_store_on_device(store),
                                            &store->state, sizeof store->state,
                                            context->device.side_stream);
}

typedef struct division {
    hr_line_pool pools[HR_MOST_LINE_SIZES];
    size_t table_bytes[HR_MOST_LINE_SIZES];
    uint32_t count;
    bool changed;
} division;

static int plan(const hr_context *context, uint32_t extra, division *next) {
    for (uint32_t i = 0; i <= HR_MOST_STORES; ++i) {
        const hr_store *store = i < HR_MOST_STORES ? context->stores[i] : NULL;
        uint32_t line_bytes = store ? store->state.line_bytes : i == HR_MOST_STORES ? extra : 0;
        if (!line_bytes || find_pool(next->pools, next->count, line_bytes))
            continue;
        if (next->count == HR_MOST_LINE_SIZES)
            return hr_set_error(-ENOMEM, "a context has at most %d line sizes", HR_MOST_LINE_SIZES);
        next->pools[next->count++].line_bytes = line_bytes;
        next->changed |= !find_pool(context->pools, context->pool_count, line_bytes);
    }
    /* With no store left, the old pools may as well wait for the next. */
    next->changed |= next->count && next->count != context->pool_count;
    for (uint32_t i = 0; next->changed && i < next->count; ++i) {
        next->table_bytes[i] = carve_pool(context, &next->pools[i], i, next->count);
        if (!next->table_bytes[i])
            return hr_set_error(-ENOMEM,
                                "a cache of %" PRIu64 " bytes%s is too small for %d lines of %u "
                                "bytes and their metadata",
                                context->options.cache_bytes,
                                next->count > 1 ? ", shared among its line sizes," : "",
                                FEWEST_LINES, next->pools[i].line_bytes);
    }
    return 0;
}

/* Leaves the cache with nothing that would be missed, and no command that refers to it. */
static int empty_cache(hr_context *context) {
    int status = hr_chore_settle(context);
    for (uint32_t i = 0; !status && i < HR_MOST_STORES; ++i)
        if (context->stores[i] && !context->stores[i]->closed)
            status = hr_chore_flush(context->stores[i], context->device.side_stream);
    if (!status)
        status = hr_chore_run(context, NULL, HR_CHORE_FIND_HELD, context->device.side_stream);
    return status ? hr_set_error(status, "cannot divide the cache anew: %s", hr_last_error()) : 0;
}

static int install(hr_context *context, const division *next) {
    hr_device *device = &context->device;
    int status = 0;
    pthread_mutex_lock(&context->lock);
    memcpy(context->pools, next->pools, sizeof context->pools);
    context->pool_count = next->count;
    context->line_bytes = context->metadata_bytes = 0;
    for (uint32_t i = 0; i < next->count; ++i) {
        context->line_bytes += line_count(&next->pools[i].cache) * next->pools[i].line_bytes;
        context->metadata_bytes += next->table_bytes[i];
    }
    pthread_mutex_unlock(&context->lock);
    for (uint32_t i = 0; !status && i < next->count; ++i)
        status = device->operations->clear(device, next->pools[i].host_cache.sets,
                                           next->table_bytes[i], device->side_stream);
    for (uint32_t i = 0; !status && i < HR_MOST_STORES; ++i)
        if (context->stores[i])
            status = hr_store_publish(context->stores[i]);
    return status;
}

int hr_pools_divide(hr_context *context, uint32_t extra) {
    division next = {0};
    int status = plan(context, extra, &next);
    if (status || !next.changed)
        return status;
    pthread_rwlock_wrlock(&context->layout);
    hr_service_pause(context->service);
    status = context->pool_count ? empty_cache(context) : 0;
    if (!status)
        status = install(context, &next);
    hr_service_resume(context->service);
    pthread_rwlock_unlock(&context->layout);
    return status;
}

static uint64_t key_count(const hr_store *store, uint64_t bytes) {
    return bytes / store->state.line_bytes + 1;
}

int hr_pools_find_keys(const hr_store *store, uint64_t bytes, uint64_t *first_key) {
    uint64_t count = key_count(store, bytes);
    uint64_t first = 0;
    for (bool moved = true; moved;) {
        moved = false;
        for (uint32_t i = 0; i < HR_MOST_STORES; ++i) {
            const hr_store *other = store->context->stores[i];
            if (!other || other == store || other->state.line_bytes != store->state.line_bytes)
                continue;
            uint64_t end = other->state.first_key + key_count(other, other->state.bytes);
            if (first < end && other->state.first_key < first + count) {
                first = end;
                moved = true;
            }
        }
    }
    if (count > HR_LINE_KEY || first > HR_LINE_KEY - count)
        return hr_set_error(-EFBIG,
                            "the stores with %u-byte lines would have over 2^37 lines in all: use "
                            "larger lines",
                            store->state.line_bytes);
    *first_key = first;
    return 0;
}
