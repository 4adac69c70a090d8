/* The calls of headrace/rows.h: their checks, and the shape of their launches. */
#include "rows/rows.h"

#include <inttypes.h>

#include "context/context.h"
#include "rows/numbers.h"

enum {
    WARP_THREADS = 32,
    PIECE_BYTES = 16 << 10,
    /* Every warp of an update reads all the ids, so more would only add to that work. */
    UPDATE_WARPS_PER_PROCESSOR = 8,
    FEWEST_CACHED_LINES = 16,
    /* A row of this many lines loses at most a fifth to the two that it shares. */
    LINES_PER_WIDE_ROW = 10
};

/* When and how a gather reads its misses by region. docs/performance.md has the measurements. */
enum {
    REGION_SHIFT = 25,
    FEWEST_REGIONS = 128,
    FEWEST_SORTED_IDS = 128 << 10,
    WIDEST_SORTED_ROW = 512,
    /* With more reads under way than these allow, too many regions are in use at once. */
    MARKED_BLOCKS = 4 * HR_REGION_CLASSES,
    MARKED_WARP_ROWS = 8
};

static uint64_t divide_up(uint64_t amount, uint64_t unit) {
    return amount / unit + (amount % unit != 0);
}

uint32_t hr_rows_line_bytes(uint64_t row_bytes, uint64_t cache_bytes) {
    uint64_t most = hr_smaller(cache_bytes / FEWEST_CACHED_LINES, HR_LARGEST_LINE);
    if (row_bytes <= HR_SMALLEST_LINE)
        return row_bytes ? (uint32_t)(divide_up(HR_SMALLEST_LINE, row_bytes) * row_bytes)
                         : HR_SMALLEST_LINE;
    if (row_bytes <= most && hr_line_size_is_valid((uint32_t)row_bytes))
        return (uint32_t)row_bytes;
    uint32_t line_bytes = HR_SMALLEST_LINE;
    while (line_bytes * 2ULL <= hr_smaller(most, row_bytes / LINES_PER_WIDE_ROW))
        line_bytes *= 2;
    return line_bytes;
}

static bool on_gpu(const hr_context *context) {
    return context->device.number != HR_DEVICE_CPU;
}

/* A grid of at most `most` warps, or as many as run at once. */
static hr_grid grid_of_warps(const hr_context *context, uint64_t most, void *stream) {
    hr_grid grid = {(uint32_t)hr_smaller(most, context->device.processors), 1, NULL};
    if (on_gpu(context))
        grid = hr_grid_for(context, hr_smaller(most, UINT32_MAX) * WARP_THREADS);
    grid.stream = stream;
    return grid;
}

static uint64_t warps_in(hr_grid grid) {
    return (uint64_t)grid.blocks * grid.block_threads / WARP_THREADS;
}

static bool is_aligned(const void *array, uint32_t type) {
    return (uintptr_t)array % (1U << HR_TYPE_SHIFT(type)) == 0;
}

/* A kernel that touched what it cannot reach would end every CUDA call of the process. */
static int check_reach(const char *name, const hr_store *store, const char *what, const void *array,
                       uint64_t bytes) {
    int status = array ? hr_device_reaches(&store->context->device, array, bytes) : 0;
    return status ? hr_set_error(status, "%s: the %s: %s", name, what, hr_last_error()) : 0;
}

static int describe(const char *name, hr_rows table, hr_ids ids, hr_rows_arguments *call) {
    int status = hr_context_usable(table.store ? table.store->context : NULL, name);
    if (status || !table.store)
        return status;
    const char *fault = NULL;
    if (!table.row_bytes)
        fault = "row_bytes is 0";
    else if (ids.type != HR_TYPE_I32 && ids.type != HR_TYPE_I64)
        fault = "the ids' type is neither HR_TYPE_I32 nor HR_TYPE_I64";
    else if (ids.count && (!ids.data || !is_aligned(ids.data, ids.type)))
        fault = "the ids are NULL or misaligned";
    else if (ids.count > INT64_MAX / table.row_bytes)
        fault = "that many rows pass the largest size";
    if (fault)
        return hr_set_error(-EINVAL, "%s: %s", name, fault);
    *call = (hr_rows_arguments){.table = hr_view_of(table.store),
                                .row_bytes = table.row_bytes,
                                .row_count = hr_store_size(table.store) / table.row_bytes,
                                .ids = ids};
    return check_reach(name, table.store, "ids", ids.data, ids.count << HR_TYPE_SHIFT(ids.type));
}

static int set_buffer(const char *name, const hr_store *store, hr_rows_arguments *call,
                      const void *rows, uint64_t count) {
    if (count && !rows)
        return hr_set_error(-EINVAL, "%s: the buffer is NULL", name);
    call->rows = (char *)rows;
    return check_reach(name, store, "rows", rows, count * call->row_bytes);
}

static int set_type(const char *name, const hr_store *store, hr_rows_arguments *call,
                    uint32_t type) {
    if (type < HR_TYPE_F16 || type > HR_TYPE_F64)
        return hr_set_error(-EINVAL, "%s: the elements' type is not a floating-point one", name);
    uint32_t size = 1U << HR_TYPE_SHIFT(type);
    if (call->row_bytes % size || store->state.line_bytes % size)
        return hr_set_error(-EINVAL,
                            "%s: rows of %" PRIu64 " bytes in lines of %u do not hold whole "
                            "elements of %u bytes",
                            name, call->row_bytes, store->state.line_bytes, size);
    if (!is_aligned(call->rows, type) || !is_aligned(call->bags.weights, type))
        return hr_set_error(-EINVAL, "%s: a buffer is not aligned to its elements", name);
    call->type = type;
    return 0;
}

static void cut_rows(hr_rows_arguments *call, uint64_t piece_bytes) {
    call->piece_bytes = piece_bytes;
    call->row_pieces = divide_up(call->row_bytes, piece_bytes);
}

static bool gains_by_regions(const hr_store *store, const hr_rows_arguments *call) {
    hr_device *device = &store->context->device;
    uint64_t bytes = hr_store_size(store);
    hr_location buffer = HR_IN_PINNED; /* Marks in host memory would cost more than they save. */
    return on_gpu(store->context) && store->asked_resident &&
           call->ids.count >= FEWEST_SORTED_IDS && call->row_bytes <= WIDEST_SORTED_ROW &&
           bytes >> REGION_SHIFT >= FEWEST_REGIONS && bytes > store->context->options.cache_bytes &&
           !device->operations->locate(device, call->rows, 1, &buffer) && buffer == HR_IN_GPU;
}

/* A mark is an aligned word of a row in one piece. It must not replace an id, which is read again.
 */
static bool can_mark(const hr_rows_arguments *call) {
    uintptr_t rows = (uintptr_t)call->rows;
    uintptr_t ids = (uintptr_t)call->ids.data;
    return call->row_pieces == 1 && (rows | call->row_bytes) % sizeof(uint64_t) == 0 &&
           (rows >= ids + (call->ids.count << HR_TYPE_SHIFT(call->ids.type)) ||
            ids >= rows + call->ids.count * call->row_bytes);
}

static int gather_marked(hr_context *context, hr_rows_arguments *call, void *stream) {
    call->warp_pieces = on_gpu(context) ? MARKED_WARP_ROWS : 1;
    hr_grid grid = {MARKED_BLOCKS, HR_MARKED_BLOCK_THREADS, stream};
    return hr_launch(context, &hr_gather_marked_kernel, grid, call);
}

int hr_rows_gather_by_region(hr_rows table, hr_ids ids, void *to, void *stream,
                             uint32_t region_shift) {
    static const char name[] = "hr_rows_gather";
    hr_rows_arguments call = {0};
    int status = describe(name, table, ids, &call);
    if (status || (status = set_buffer(name, table.store, &call, to, ids.count)) || !ids.count)
        return status;
    hr_context *context = table.store->context;
    cut_rows(&call, PIECE_BYTES);
    if (!region_shift && gains_by_regions(table.store, &call))
        region_shift = REGION_SHIFT;
    call.region_shift = can_mark(&call) ? region_shift : 0;
    uint64_t pieces = ids.count * call.row_pieces;
    /* At most half of a full grid runs at once, given the kernel's registers. */
    uint64_t running = warps_in(grid_of_warps(context, UINT32_MAX, NULL)) / 2;
    call.warp_pieces =
        on_gpu(context) ? (uint32_t)hr_smaller(pieces / running + 1, WARP_THREADS) : 1;
    uint64_t batches = divide_up(pieces, on_gpu(context) ? call.warp_pieces : WARP_THREADS);
    status = hr_launch(context, &hr_gather_kernel, grid_of_warps(context, batches, stream), &call);
    return status || !call.region_shift ? status : gather_marked(context, &call, stream);
}

int hr_rows_gather(hr_rows table, hr_ids ids, void *to, void *stream) {
    return hr_rows_gather_by_region(table, ids, to, stream, 0);
}

int hr_rows_prefetch(hr_rows table, hr_ids ids, void *stream) {
    hr_rows_arguments call = {0};
    int status = describe(__func__, table, ids, &call);
    if (status || !ids.count)
        return status;
    hr_context *context = table.store->context;
    /* It spends its time waiting for the queues, and should leave room for other kernels. */
    uint64_t warps = hr_smaller(divide_up(ids.count, WARP_THREADS),
                                (uint64_t)context->device.processors * UPDATE_WARPS_PER_PROCESSOR);
    return hr_launch(context, &hr_prefetch_kernel, grid_of_warps(context, warps, stream), &call);
}

static int update(const char *name, const hr_store *store, hr_rows_arguments *call, void *stream) {
    if (!store->state.writable)
        return hr_set_error(-EROFS, "%s: %s was opened without HR_WRITE", name, store->name);
    if (!call->ids.count)
        return 0;
    hr_context *context = store->context;
    /* Pieces of whole lines, so that a line that is replaced need not be read first. */
    uint64_t unit = divide_up(PIECE_BYTES, store->state.line_bytes) * store->state.line_bytes;
    uint64_t units = divide_up(call->row_bytes, unit);
    uint64_t most = (uint64_t)context->device.processors * UPDATE_WARPS_PER_PROCESSOR;
    hr_grid grid = grid_of_warps(context, hr_smaller(call->ids.count * units, most), stream);
    /* A CPU launch may get fewer threads than it asks for. */
    cut_rows(call, divide_up(units, on_gpu(context) ? warps_in(grid) : 1) * unit);
    return hr_launch(context, &hr_update_kernel, grid, call);
}

int hr_rows_scatter(hr_rows table, hr_ids ids, const void *from, void *stream) {
    hr_rows_arguments call = {0};
    int status = describe(__func__, table, ids, &call);
    if (status || (status = set_buffer(__func__, table.store, &call, from, ids.count)))
        return status;
    return update(__func__, table.store, &call, stream);
}

int hr_rows_add(hr_rows table, hr_ids ids, hr_type type, double scale, const void *from,
                void *stream) {
    hr_rows_arguments call = {0};
    int status = describe(__func__, table, ids, &call);
    if (status || (status = set_buffer(__func__, table.store, &call, from, ids.count)) ||
        (status = set_type(__func__, table.store, &call, type)))
        return status;
    call.adds = true;
    call.scale = scale;
    return update(__func__, table.store, &call, stream);
}

static const char *fault_in_bags(const hr_rows_arguments *call) {
    const hr_bags *bags = &call->bags;
    if (bags->pooling > HR_POOLING_MEAN)
        return "no such pooling";
    if (!is_aligned(bags->offsets, call->ids.type))
        return "the offsets are misaligned";
    if (!bags->offsets && bags->count && call->ids.count % bags->count)
        return "there are no offsets, and the ids do not divide equally among the bags";
    return bags->count > INT64_MAX / call->row_bytes ? "that many bags pass the largest size"
                                                     : NULL;
}

int hr_rows_bag(hr_rows table, hr_ids ids, const hr_bags *bags, void *to, void *stream) {
    hr_rows_arguments call = {0};
    int status = describe(__func__, table, ids, &call);
    if (status || (status = hr_options_copy(&call.bags, sizeof call.bags, bags, "hr_bags")))
        return status;
    const char *fault = bags ? fault_in_bags(&call) : "the bags are NULL";
    if (fault)
        return hr_set_error(-EINVAL, "hr_rows_bag: %s", fault);
    if ((status = set_buffer(__func__, table.store, &call, to, call.bags.count)) ||
        (status = set_type(__func__, table.store, &call, call.bags.type)) || !call.bags.count ||
        (status = check_reach(__func__, table.store, "offsets", call.bags.offsets,
                              call.bags.count << HR_TYPE_SHIFT(ids.type))) ||
        (status = check_reach(__func__, table.store, "weights", call.bags.weights,
                              ids.count << HR_TYPE_SHIFT(call.type))))
        return status;
    if (ids.from_end && call.bags.padding_id < 0)
        call.bags.padding_id += (int64_t)call.row_count;
    cut_rows(&call, (uint64_t)HR_BAG_COLUMNS << HR_TYPE_SHIFT(call.type));
    hr_context *context = table.store->context;
    return hr_launch(context, &hr_bag_kernel,
                     grid_of_warps(context, call.bags.count * call.row_pieces, stream), &call);
}

int hr_rows_load_kernels(hr_context *context) {
    static const hr_kernel *const kernels[] = {&hr_gather_kernel, &hr_gather_marked_kernel,
                                               &hr_prefetch_kernel, &hr_update_kernel,
                                               &hr_bag_kernel};
    hr_rows_arguments nothing = {0};
    hr_grid grid = grid_of_warps(context, 1, context->device.side_stream);
    int status = 0;
    for (size_t i = 0; !status && i < sizeof kernels / sizeof(hr_kernel *); ++i)
        status = hr_launch(context, kernels[i], grid, &nothing);
    return status;
}
