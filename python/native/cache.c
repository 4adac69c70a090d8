/* A context and its stores, behind a lock that makes closing safe beside any other call. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "headrace/launch.h"
#include "headrace/transfer.h"
#include "native.h"

size_t native_cache_bytes(void) {
    return sizeof(native_cache);
}

size_t native_store_bytes(void) {
    return sizeof(native_store);
}

/* A child must not touch the locks, which one of its parent's threads may have held. */
static int enter(native_cache *cache, const native_store *store, int (*lock)(pthread_rwlock_t *)) {
    if (!cache || !cache->process)
        return hr_set_error(-EBADF, "it was never opened");
    if (cache->process != getpid())
        return hr_set_error(-ECHILD, "a table or cache does not survive fork(); open it in the "
                                     "child, as in a DataLoader's worker_init_fn");
    lock(&cache->use);
    if (store && !store->store)
        return native_leave(cache, hr_set_error(-EBADF, "the table is closed"));
    return cache->context ? 0 : native_leave(cache, hr_set_error(-EBADF, "the cache is closed"));
}

int native_enter(native_cache *cache, const native_store *store) {
    return enter(cache, store, pthread_rwlock_rdlock);
}

int native_leave(native_cache *cache, int status) {
    pthread_rwlock_unlock(&cache->use);
    return status;
}

/* ---- Failures ------------------------------------------------------------------------------- */

static int check(native_store *store, uint64_t *seen, bool repeat_others) {
    pthread_mutex_lock(&store->cache->checking);
    int status = hr_store_check(store->store);
    if (!status && store->decoding.scales.store)
        status = hr_store_check(store->decoding.scales.store);
    if (status) {
        ++store->failures;
        store->failure = status;
        snprintf(store->failure_message, sizeof store->failure_message, "%s", hr_last_error());
    } else if (repeat_others && store->failures != *seen) {
        status = hr_set_error(store->failure, "%s", store->failure_message);
    }
    *seen = store->failures;
    pthread_mutex_unlock(&store->cache->checking);
    return status;
}

int native_take_failure(native_store *store, uint64_t *seen) {
    return check(store, seen, false);
}

int native_failure_since(native_store *store, uint64_t seen) {
    return check(store, &seen, true);
}

int native_check(native_store *store, uint64_t *seen) {
    NATIVE_RETURN(store->cache, store, native_take_failure(store, seen));
}

int native_check_since(native_store *store, uint64_t seen) {
    NATIVE_RETURN(store->cache, store, native_failure_since(store, seen));
}

int native_check_unowned(native_cache *cache) {
    NATIVE_RETURN(cache, NULL, hr_check_unowned(cache->context));
}

/* ---- Caches --------------------------------------------------------------------------------- */

int native_cache_open(native_cache *cache, int device, uint64_t bytes, uint64_t host_bytes,
                      uint64_t pinned_bytes, uint32_t policy, uint32_t timeout_ms,
                      uint32_t engine_threads, bool small_queues) {
    /* Otherwise a stream of lookups could keep close() waiting for ever. */
    pthread_rwlockattr_t writers_first;
    pthread_rwlockattr_init(&writers_first);
    pthread_rwlockattr_setkind_np(&writers_first, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&cache->use, &writers_first);
    pthread_rwlockattr_destroy(&writers_first);
    pthread_mutex_init(&cache->checking, NULL);
    cache->process = getpid();

    hr_options options = HR_OPTIONS_INIT;
    options.device = device;
    options.cache_bytes = bytes;
    options.host_cache_bytes = host_bytes;
    options.pinned_bytes = pinned_bytes;
    options.policy = policy;
    options.timeout_ms = timeout_ms;
    options.engine_threads = engine_threads;
    if (small_queues) {
        options.queue_count = 1;
        options.queue_depth = 2;
    }
    return hr_create(&options, &cache->context);
}

/* Closing twice does nothing, and a child leaves its parent's files alone. */
int native_cache_close(native_cache *cache) {
    if (enter(cache, NULL, pthread_rwlock_wrlock))
        return 0;
    hr_free(cache->context, cache->scratch);
    int status = hr_destroy(cache->context);
    cache->context = NULL;
    return native_leave(cache, status);
}

int native_cache_describe(native_cache *cache, int *device, uint32_t *processors, char *name,
                          size_t size) {
    int status = native_enter(cache, NULL);
    if (status)
        return status;
    *device = hr_device_of(cache->context);
    *processors = hr_processor_count(cache->context);
    snprintf(name, size, "%s", hr_device_name(cache->context));
    return native_leave(cache, 0);
}

int native_drain(native_cache *cache, void *stream) {
    NATIVE_RETURN(cache, NULL, hr_drain(cache->context, stream));
}

int native_abort(native_cache *cache) {
    int status = native_enter(cache, NULL);
    if (status)
        return status;
    hr_abort(cache->context);
    return native_leave(cache, 0);
}

int native_scratch(native_cache *cache, size_t bytes, void **memory) {
    int status = native_enter(cache, NULL);
    if (status)
        return status;
    hr_free(cache->context, cache->scratch);
    cache->scratch = NULL;
    status = hr_alloc(cache->context, HR_MEMORY_DEVICE, bytes, &cache->scratch);
    *memory = cache->scratch;
    return native_leave(cache, status);
}

int native_memcpy(native_cache *cache, void *to, const void *from, size_t bytes, void *stream) {
    NATIVE_RETURN(cache, NULL, hr_memcpy(cache->context, to, from, bytes, stream));
}

#define COUNTER(name)                                                                              \
    { #name, offsetof(hr_stats, name) }

static const struct {
    const char *name;
    size_t offset;
} counters[] = {COUNTER(hits),
                COUNTER(misses),
                COUNTER(merged),
                COUNTER(host_hits),
                COUNTER(evictions),
                COUNTER(prefetches),
                COUNTER(prefetches_dropped),
                COUNTER(write_backs),
                COUNTER(commands),
                COUNTER(doorbells),
                COUNTER(bytes_read),
                COUNTER(bytes_written),
                COUNTER(errors),
                COUNTER(timeouts),
                COUNTER(service_completions),
                COUNTER(cache_line_bytes),
                COUNTER(cache_metadata_bytes),
                COUNTER(gpu_bytes),
                COUNTER(pinned_bytes),
                COUNTER(ram_hits),
                COUNTER(disk_bytes),
                COUNTER(wait_nanoseconds),
                COUNTER(ram_bytes),
                COUNTER(ram_loads)};

enum {
    COUNTERS = sizeof counters / sizeof *counters
};

/* The one field that is not 64 bits wide comes last. */
const char *native_stat_name(size_t index) {
    return index < COUNTERS ? counters[index].name : index == COUNTERS ? "engine_threads" : NULL;
}

int native_stats(native_cache *cache, native_store *store, uint64_t *values) {
    int status = native_enter(cache, store);
    if (status)
        return status;
    hr_stats stats = {0};
    status = store ? hr_store_get_stats(store->store, &stats, sizeof stats)
                   : hr_get_stats(cache->context, &stats, sizeof stats);
    for (size_t i = 0; i < COUNTERS; ++i)
        memcpy(&values[i], (const char *)&stats + counters[i].offset, sizeof *values);
    values[COUNTERS] = stats.engine_threads;
    return native_leave(cache, status);
}

/* ---- Stores --------------------------------------------------------------------------------- */

int native_store_open(native_store *store, native_cache *cache, const char *name,
                      const hr_handle *handle, unsigned flags, uint64_t offset, uint64_t length,
                      uint32_t line_bytes, uint64_t row_bytes) {
    int status = enter(cache, NULL, pthread_rwlock_wrlock);
    if (status)
        return status;
    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.line_bytes = line_bytes;
    options.offset = offset;
    options.length = length;
    *store = (native_store){.cache = cache, .row_bytes = row_bytes};
    return native_leave(
        cache, handle ? hr_handle_open(cache->context, handle, flags, &options, &store->store)
                      : hr_open(cache->context, name, flags, &options, &store->store));
}

int native_store_decode(native_store *store, const native_decoding *decoding) {
    native_cache *cache = store->cache;
    int status = enter(cache, store, pthread_rwlock_wrlock);
    if (status)
        return status;
    void *parts = NULL;
    size_t part_bytes = decoding->part_count * sizeof(hr_scale_part);
    if (part_bytes && !(status = hr_alloc(cache->context, HR_MEMORY_DEVICE, part_bytes, &parts)))
        status = hr_memcpy(cache->context, parts, decoding->parts, part_bytes, NULL);
    store->decoding = (hr_decoding){.size = sizeof store->decoding,
                                    .stored_type = (uint32_t)decoding->stored_type,
                                    .type = (uint32_t)decoding->type,
                                    .has_zero_id = decoding->has_zero_id != 0,
                                    .zero_id = decoding->zero_id,
                                    .scale = (float)decoding->scale,
                                    .scale_type = (uint32_t)decoding->scale_type,
                                    .block_rows = decoding->block_rows,
                                    .block_columns = decoding->block_columns,
                                    .parts = parts,
                                    .part_count = decoding->part_count};
    if (decoding->scales) {
        store->decoding.scales = (hr_rows){decoding->scales->store, decoding->scales->row_bytes};
        decoding->scales->store = NULL;
    }
    return native_leave(cache, status);
}

int native_store_close(native_store *store) {
    native_cache *cache = store->cache;
    if (enter(cache, store, pthread_rwlock_wrlock))
        return 0;
    int status = hr_close_checked(store->store);
    store->store = NULL;
    hr_store *scales = store->decoding.scales.store;
    int closed = status ? hr_close(scales) : hr_close_checked(scales);
    status = status ? status : closed;
    hr_free(cache->context, (void *)store->decoding.parts);
    return native_leave(cache, status);
}

/* Gives the flush's status, or else what kernels have met. A failed write-back is both, and must
 * not be given again by the call that retries it. */
int native_flush(native_store *store) {
    int status = native_enter(store->cache, store);
    if (status)
        return status;
    status = hr_store_flush(store->store, NULL);
    char message[NATIVE_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", hr_last_error());
    uint64_t seen = 0;
    int met = native_take_failure(store, &seen);
    if (status && met && met != status) /* Neither may hide the other. */
        hr_set_error(status, "%s; and before that, %s", message, hr_last_error());
    else if (status)
        hr_set_error(status, "%s", message);
    return native_leave(store->cache, status ? status : met);
}

int native_resize(native_store *store, uint64_t bytes) {
    int status = enter(store->cache, store, pthread_rwlock_wrlock);
    return status ? status : native_leave(store->cache, hr_store_resize(store->store, bytes));
}

int native_write_header(native_store *store, const void *header, size_t bytes) {
    int status = enter(store->cache, store, pthread_rwlock_wrlock);
    if (status)
        return status;
    status = hr_store_flush(store->store, NULL); /* Another thread may have written since. */
    return native_leave(store->cache,
                        status ? status : hr_store_write_header(store->store, header, bytes));
}

int native_invalidate(native_store *store) {
    int status = native_enter(store->cache, store);
    if (status)
        return status;
    status = hr_store_invalidate(store->store, NULL);
    if (!status && store->decoding.scales.store)
        status = hr_store_invalidate(store->decoding.scales.store, NULL);
    return native_leave(store->cache, status ? status : native_catalog_check(store->catalog));
}

int native_explain(native_store *store, char *text, size_t size) {
    int status = native_enter(store->cache, store);
    if (status)
        return status;
    char route[NATIVE_MESSAGE_BYTES];
    char misses[NATIVE_MESSAGE_BYTES];
    if (!(status = hr_transfer_explain(store->store, NULL, route, sizeof route)) &&
        !(status = hr_store_explain_misses(store->store, misses, sizeof misses)))
        snprintf(text, size, "misses: %s\npath at opening: %s\ntransfers: %s", misses,
                 hr_store_explain(store->store), route);
    return native_leave(store->cache, status);
}

int native_view(native_store *store, uint64_t *view) {
    int status = native_enter(store->cache, store);
    if (status)
        return status;
    _Static_assert(sizeof(hr_view) == sizeof *view, "a kernel takes a view as a 64-bit number");
    *view = (uintptr_t)hr_view_of(store->store).store;
    return native_leave(store->cache, 0);
}
