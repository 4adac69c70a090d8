/* Dividing the cache among line sizes, and each size's keys among stores.
 *
 * A store's keys are a range in one 37-bit space for its line size. That leaves 20 bits of a
 * line's word for pins, and allows both huge stores and many. A view is only a pointer to the
 * store's state, so it stays valid when the cache is divided anew. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/carve.h"
#include "cache/context.h"
#include "cache/quotas.h"

enum {
    ALIGNMENT = 128,
    MIN_LINES = 2,
    TABLE_BYTES = sizeof(hr_line) + sizeof(uint16_t) + sizeof(hr_set) / HR_MAX_WAYS, /* a line's */
    BYTES_PER_GHOST = 8 << 10, /* A longer line is read in pieces, each with its own fingerprint. */
    WORKSPACE_DIVISOR = 16,    /* Updates may have this fraction of a GPU budget. */
    MAX_LINES = INT32_MAX / HR_MAX_WAYS * HR_MAX_WAYS
};

int hr_partitions_create(hr_context *context) {
    hr_options *options = &context->options;
    hr_device *device = &context->device;
    uint64_t room = options->gpu_bytes ? options->gpu_bytes - context->control_bytes : UINT64_MAX;
    context->workspace_bytes =
        hr_workspace_bytes(options->cache_bytes ? room - hr_smaller(options->cache_bytes, room)
                                                : room / WORKSPACE_DIVISOR);
    if (!options->cache_bytes && options->gpu_bytes)
        options->cache_bytes =
            room > 2 * context->workspace_bytes ? room - context->workspace_bytes : room;
    else if (!options->cache_bytes)
        options->cache_bytes = device->default_cache_bytes;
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

int hr_partitions_add_workspace(hr_context *context) {
    const hr_options *options = &context->options;
    size_t bytes = context->workspace_bytes;
    void *memory = NULL;
    if (context->workspace.header)
        return 0;
    if (options->gpu_bytes &&
        context->control_bytes + options->cache_bytes + bytes > options->gpu_bytes)
        return hr_set_error(-ENOMEM,
                            "the GPU budget of %" PRIu64 " bytes has no room for the %zu that "
                            "updates need beside the cache",
                            options->gpu_bytes, bytes);
    int status =
        context->device.operations->allocate(&context->device, HR_MEMORY_DEVICE, bytes, &memory);
    pthread_mutex_lock(&context->lock);
    if (!status)
        context->workspace = hr_workspace_in(memory, bytes);
    pthread_mutex_unlock(&context->lock);
    return status;
}

/* Uses as many of `lines` as sets of one width can. */
static void carve_table(hr_carver *carver, hr_table *table, uint64_t lines, bool owners) {
    lines = hr_smaller(lines, MAX_LINES);
    uint64_t full_sets = lines / HR_MAX_WAYS;
    uint64_t narrow_ways = lines / (full_sets + 1);
    bool narrow = narrow_ways * (full_sets + 1) > full_sets * HR_MAX_WAYS;
    table->set_count = (uint32_t)(full_sets + narrow);
    table->ways = narrow ? (uint32_t)narrow_ways : HR_MAX_WAYS;
    lines = (uint64_t)table->set_count * table->ways;
    table->sets = hr_carve(carver, table->set_count * sizeof(hr_set), _Alignof(hr_set));
    table->lines = hr_carve(carver, lines * sizeof(hr_line), _Alignof(hr_set));
    table->owners = owners ? hr_carve(carver, lines * sizeof(uint16_t), sizeof(uint16_t)) : NULL;
}

static uint64_t line_count(const hr_table *table) {
    return (uint64_t)table->set_count * table->ways;
}

static uint64_t ghosts_per_line(uint32_t line_bytes) {
    return howmany(line_bytes, BYTES_PER_GHOST);
}

/* What a line takes of the cache. */
static uint64_t line_cost(uint32_t line_bytes) {
    return line_bytes + TABLE_BYTES + ghosts_per_line(line_bytes) * sizeof(uint32_t);
}

/* Lays a partition out in its quota of each arena: both tables, then the lines. Returns the size of
 * the tables, or 0 if too few lines fit. */
static size_t carve_partition(const hr_context *context, hr_partition *partition, hr_quota cache,
                              hr_quota host) {
    hr_carver start = {context->arena + cache.start, 0};
    /* The host tier's table may take half of the quota. */
    carve_table(&start, &partition->host_cache,
                hr_smaller(host.bytes / partition->line_bytes, cache.bytes / 2 / TABLE_BYTES),
                false);
    partition->host_cache.data = host.bytes ? context->host_arena + host.start : NULL;
    partition->host_cache.policy = partition->cache.policy = context->options.policy;
    uint64_t lines = start.used < cache.bytes
                         ? (cache.bytes - start.used) / line_cost(partition->line_bytes)
                         : 0;
    for (; lines >= MIN_LINES; --lines) {
        hr_carver carver = start;
        carve_table(&carver, &partition->cache, lines, true);
        partition->ghost_count =
            (uint32_t)(line_count(&partition->cache) * ghosts_per_line(partition->line_bytes));
        partition->ghosts =
            hr_carve(&carver, partition->ghost_count * sizeof(uint32_t), sizeof(uint32_t));
        size_t tables = carver.used;
        partition->cache.data =
            hr_carve(&carver, line_count(&partition->cache) * partition->line_bytes, ALIGNMENT);
        if (carver.used <= cache.bytes)
            return tables;
    }
    return 0;
}

static const hr_partition *find_partition(const hr_partition *partitions, uint32_t count,
                                          uint32_t line_bytes) {
    for (uint32_t i = 0; i < count; ++i)
        if (partitions[i].line_bytes == line_bytes)
            return &partitions[i];
    return NULL;
}

static uint16_t fill_size(const hr_state *context, const hr_store_state *store) {
    if (store->on_drive || store->resident || store->host_cache.set_count)
        return HR_STAGING_SIZES;
    uint16_t size = 0;
    while (size < HR_STAGING_SIZES && context->staging_bytes[size] < store->line_bytes)
        ++size;
    return size;
}

int hr_store_publish(hr_store *store) {
    hr_context *context = store->context;
    const hr_partition *partition =
        find_partition(context->partitions, context->partition_count, store->state.line_bytes);
    store->state.cache = partition->cache;
    store->state.ghosts = partition->ghosts;
    store->state.ghost_count = partition->ghost_count;
    store->state.host_cache = store->state.resident ? (hr_table){0} : partition->host_cache;
    store->state.fill_size = fill_size(&context->state, &store->state);
    return context->device.operations->copy(&context->device, hr_store_on_device(store),
                                            &store->state, sizeof store->state,
                                            context->device.side_stream);
}

typedef struct division {
    hr_partition partitions[HR_MAX_LINE_SIZES];
    size_t table_bytes[HR_MAX_LINE_SIZES];
    uint32_t count;
    bool changed;
} division;

static uint64_t key_count(const hr_store *store, uint64_t bytes) {
    return bytes / store->state.line_bytes + 1;
}

/* Gives each line size a partition, and counts the lines that its stores have. */
static int list_partitions(const hr_context *context, const hr_store *extra, division *next) {
    for (uint32_t i = 0; i <= HR_MAX_STORES; ++i) {
        const hr_store *store = i < HR_MAX_STORES ? context->stores[i] : extra;
        if (!store || (store == extra && i < HR_MAX_STORES))
            continue;
        const hr_partition *partition =
            find_partition(next->partitions, next->count, store->state.line_bytes);
        if (!partition && next->count == HR_MAX_LINE_SIZES)
            return hr_set_error(-ENOMEM, "a context has at most %d line sizes", HR_MAX_LINE_SIZES);
        hr_partition *listed =
            &next->partitions[partition ? partition - next->partitions : next->count++];
        listed->line_bytes = store->state.line_bytes;
        listed->store_lines += key_count(store, store->state.bytes);
    }
    return 0;
}

/* Sets fill unevenly, so stores stay wholly cached only in a somewhat larger table. */
static uint64_t wanted_lines(const hr_partition *partition) {
    return partition->store_lines + partition->store_lines / 4 + HR_MAX_WAYS;
}

/* Whether the partitions that are in place will do. That of a store which is new or has `grown`
 * will not, if it has too few lines for its stores and would now get markedly more. */
static bool can_stay(const hr_context *context, const hr_store *grown, const division *next) {
    if (grown) {
        const hr_partition *planned =
            find_partition(next->partitions, next->count, grown->state.line_bytes);
        const hr_partition *partition =
            find_partition(context->partitions, context->partition_count, planned->line_bytes);
        uint64_t lines = partition ? line_count(&partition->cache) : 0;
        if (lines < wanted_lines(planned) && lines + lines / 8 < line_count(&planned->cache))
            return false;
    }
    /* With no store left, the old partitions may as well wait for the next. */
    return !next->count || next->count == context->partition_count;
}

static int plan(const hr_context *context, const hr_store *extra, division *next) {
    hr_quota cache[HR_MAX_LINE_SIZES];
    hr_quota host[HR_MAX_LINE_SIZES];
    int status = list_partitions(context, extra, next);
    if (status)
        return status;
    uint64_t host_table_bytes = context->options.host_cache_bytes ? TABLE_BYTES : 0;
    for (uint32_t i = 0; i < next->count; ++i) {
        const hr_partition *partition = &next->partitions[i];
        cache[i].bytes =
            wanted_lines(partition) * (line_cost(partition->line_bytes) + host_table_bytes);
        host[i].bytes = wanted_lines(partition) * partition->line_bytes;
    }
    hr_quotas_divide(cache, next->count, context->options.cache_bytes);
    hr_quotas_divide(host, next->count, context->options.host_cache_bytes);
    for (uint32_t i = 0; i < next->count; ++i) {
        next->table_bytes[i] = carve_partition(context, &next->partitions[i], cache[i], host[i]);
        if (!next->table_bytes[i])
            return hr_set_error(-ENOMEM,
                                "a cache of %" PRIu64 " bytes%s is too small for %d lines of %u "
                                "bytes and their metadata",
                                context->options.cache_bytes,
                                next->count > 1 ? ", shared among its line sizes," : "", MIN_LINES,
                                next->partitions[i].line_bytes);
    }
    next->changed = !can_stay(context, extra, next);
    return 0;
}

/* Leaves the cache with nothing that would be missed, and no command that refers to it. Whether a
 * store can make its writes durable is for its own flush to find. */
static int empty_cache(hr_context *context, hr_cleaner *clean) {
    int status = hr_settle(context);
    for (uint32_t i = 0; !status && i < HR_MAX_STORES; ++i)
        if (context->stores[i] && !context->stores[i]->closed)
            status = clean(context->stores[i], context->device.side_stream);
    if (!status)
        status = hr_maintain(context, NULL, HR_MAINTENANCE_FIND_HELD, context->device.side_stream);
    return status ? hr_set_error(status, "cannot divide the cache anew: %s", hr_last_error()) : 0;
}

static int install(hr_context *context, const division *next) {
    hr_device *device = &context->device;
    int status = 0;
    pthread_mutex_lock(&context->lock);
    memcpy(context->partitions, next->partitions, sizeof context->partitions);
    context->partition_count = next->count;
    context->line_bytes = context->metadata_bytes = 0;
    for (uint32_t i = 0; i < next->count; ++i) {
        context->line_bytes +=
            line_count(&next->partitions[i].cache) * next->partitions[i].line_bytes;
        context->metadata_bytes += next->table_bytes[i];
    }
    pthread_mutex_unlock(&context->lock);
    for (uint32_t i = 0; !status && i < next->count; ++i)
        status = device->operations->clear(device, next->partitions[i].host_cache.sets,
                                           next->table_bytes[i], device->side_stream);
    for (uint32_t i = 0; !status && i < HR_MAX_STORES; ++i)
        if (context->stores[i])
            status = hr_store_publish(context->stores[i]);
    return status;
}

/* Holds have the present partitions' addresses in their kernels' arguments. */
static int stay_for_holds(const hr_context *context, const hr_store *extra) {
    if (!extra ||
        find_partition(context->partitions, context->partition_count, extra->state.line_bytes))
        return 0;
    return hr_set_error(-EBUSY,
                        "the cache cannot be divided anew for lines of %u bytes while it has "
                        "holds: open the store before they are created",
                        extra->state.line_bytes);
}

int hr_partitions_divide(hr_context *context, const hr_store *extra, hr_cleaner *clean) {
    if (hr_has_holds(context))
        return stay_for_holds(context, extra);
    division next = {0};
    int status = plan(context, extra, &next);
    if (status || !next.changed)
        return status;
    pthread_rwlock_wrlock(&context->layout);
    hr_service_pause(context->service);
    status = context->partition_count ? empty_cache(context, clean) : 0;
    if (!status)
        status = install(context, &next);
    hr_service_resume(context->service);
    pthread_rwlock_unlock(&context->layout);
    return status;
}

int hr_partitions_find_keys(const hr_store *store, uint64_t bytes, uint64_t *first_key) {
    uint64_t count = key_count(store, bytes);
    uint64_t first = 0;
    for (bool moved = true; moved;) {
        moved = false;
        for (uint32_t i = 0; i < HR_MAX_STORES; ++i) {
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
