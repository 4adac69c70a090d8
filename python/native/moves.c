/* Calls on rows, and transfers. Each is one crossing from Python, checks included. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "formats/files.h"
#include "headrace/rows.h"
#include "headrace/transfer.h"
#include "native.h"

typedef struct call {
    native_cache *cache;
    native_store *store;
    uint64_t failures;
    hr_rows table;
    hr_ids ids;
} call;

static int begin(call *run, native_store *store, const void *ids, uint64_t count, unsigned flags) {
    int status = native_enter(store->cache, store);
    if (status)
        return status;
    *run = (call){.cache = store->cache,
                  .store = store,
                  .table = {.store = store->store, .row_bytes = store->row_bytes},
                  .ids = {.data = ids,
                          .count = count,
                          .type = flags & NATIVE_IDS_WIDE ? HR_TYPE_I64 : HR_TYPE_I32,
                          .from_end = (flags & NATIVE_IDS_FROM_END) != 0}};
    status = native_take_failure(store, &run->failures);
    return status ? native_leave(run->cache, status) : 0;
}

static int end(const call *run, int status) {
    if (!status && hr_device_of(run->cache->context) == HR_DEVICE_CPU)
        status = native_failure_since(run->store, run->failures);
    return native_leave(run->cache, status);
}

int native_gather(native_store *store, const void *ids, uint64_t count, unsigned id_flags, void *to,
                  void *stream) {
    call run = {0};
    int status = begin(&run, store, ids, count, id_flags);
    return status ? status : end(&run, hr_rows_gather(run.table, run.ids, to, stream));
}

int native_scatter(native_store *store, const void *ids, uint64_t count, unsigned id_flags,
                   const void *from, void *stream) {
    call run = {0};
    int status = begin(&run, store, ids, count, id_flags);
    return status ? status : end(&run, hr_rows_scatter(run.table, run.ids, from, stream));
}

int native_prefetch(native_store *store, const void *ids, uint64_t count, unsigned id_flags,
                    void *stream) {
    call run = {0};
    int status = begin(&run, store, ids, count, id_flags);
    return status ? status : end(&run, hr_rows_prefetch(run.table, run.ids, stream));
}

int native_add(native_store *store, const void *ids, uint64_t count, unsigned id_flags,
               uint32_t type, double scale, const void *from, void *stream) {
    call run = {0};
    int status = begin(&run, store, ids, count, id_flags);
    return status ? status
                  : end(&run, hr_rows_add(run.table, run.ids, (hr_type)type, scale, from, stream));
}

int native_bag(native_store *store, const void *ids, uint64_t count, unsigned id_flags,
               uint32_t type, uint32_t pooling, int64_t padding_id, uint64_t bag_count,
               const void *offsets, const void *weights, void *to, void *stream) {
    hr_bags bags = HR_BAGS_INIT;
    bags.type = type;
    bags.pooling = pooling;
    bags.padded = padding_id >= 0;
    bags.padding_id = padding_id;
    bags.count = bag_count;
    bags.offsets = offsets;
    bags.weights = weights;
    bags.from_zero = true;
    call run = {0};
    int status = begin(&run, store, ids, count, id_flags);
    return status ? status : end(&run, hr_rows_bag(run.table, run.ids, &bags, to, stream));
}

/* The library would read what there is of a range, and leave the rest of the tensor unset. */
static int fill_extents(hr_store *store, const native_range *ranges, size_t count,
                        hr_extent *extents) {
    uint64_t size = hr_store_size(store);
    for (size_t i = 0; i < count; ++i) {
        const native_range *range = &ranges[i];
        if (range->offset > size || range->bytes > size - range->offset)
            return hr_set_error(-ENODATA, "the file has been cut to %" PRIu64 " bytes", size);
        extents[i] = (hr_extent){store, range->offset, range->bytes, range->buffer};
    }
    return 0;
}

int native_transfer_start(native_store *store, const native_range *ranges, size_t count, bool write,
                          void *stream, uint64_t *ticket) {
    call run = {0};
    int status = begin(&run, store, NULL, 0, 0);
    if (status)
        return status;
    unsigned flags = HR_TRANSFER_AFTER_STREAM | (write ? HR_TRANSFER_WRITE : HR_TRANSFER_READ);
    hr_extent *extents = allocate(count, sizeof *extents, "a list of tensors");
    status = extents ? fill_extents(store->store, ranges, count, extents) : -ENOMEM;
    if (!status)
        status = hr_transfer_start(run.cache->context, extents, count, flags, NULL, ticket, stream);
    free(extents);
    return native_leave(run.cache, status);
}

int native_transfer_test(native_cache *cache, uint64_t ticket, uint32_t milliseconds) {
    int status = native_enter(cache, NULL);
    return status ? status
                  : native_leave(cache, hr_transfer_test(cache->context, ticket, milliseconds));
}
