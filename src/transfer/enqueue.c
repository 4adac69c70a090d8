/* Launching the transfers' kernel, and the stream-ordered call, which is nothing more. */
#include "transfer/batch.h"
#include "transfer/move.h"

enum {
    BLOCK_WARPS = HR_MOVE_BLOCK / 32,
    MAX_BLOCKS = 32,          /* A warp copies over 1 GB/s, and staging has room for 128 slices. */
    CPU_LOOK_BYTES = 64 << 20 /* what is worth a CPU thread, where lines are only looked up */
};

int hr_move_launch(hr_context *context, const hr_move_arguments *arguments, void *stream) {
    bool on_cpu = context->device.number == HR_DEVICE_CPU;
    bool moves = arguments->action == HR_MOVE_READ || arguments->action == HR_MOVE_WRITE;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < arguments->count; ++i)
        bytes += arguments->ranges[i].bytes;
    uint64_t warps = bytes / (on_cpu && !moves ? CPU_LOOK_BYTES : HR_MOVE_SLICE) +
                     (moves && arguments->count ? arguments->count : 1);
    warps = hr_smaller(warps, (uint64_t)MAX_BLOCKS * BLOCK_WARPS);
    hr_grid grid = {(uint32_t)warps, 1, stream};
    if (!on_cpu)
        grid = (hr_grid){(grid.blocks + BLOCK_WARPS - 1) / BLOCK_WARPS, HR_MOVE_BLOCK, stream};
    return hr_launch(context, &hr_move_kernel, grid, arguments);
}

static int check_addressable(const hr_extent *extent) {
    const hr_store *store = extent->store;
    int status =
        hr_device_reaches(&store->context->device, extent->buffer, hr_extent_bytes(extent));
    return status ? hr_set_error(status, "%s: %s", store->name, hr_last_error()) : 0;
}

int hr_transfer_enqueue(hr_context *context, const hr_extent *extents, size_t count, unsigned flags,
                        uint64_t *counts, void *stream) {
    int status = hr_context_usable(context, __func__);
    if (!status)
        status = hr_extents_check(context, extents, count, flags, counts);
    for (size_t i = 0; !status && i < count; ++i)
        status = check_addressable(&extents[i]);
    hr_move_arguments arguments = {.action =
                                       flags & HR_TRANSFER_WRITE ? HR_MOVE_WRITE : HR_MOVE_READ};
    for (size_t i = 0; !status && i < count; ++i) {
        const hr_extent *extent = &extents[i];
        uint64_t bytes = hr_extent_bytes(extent);
        if (bytes)
            arguments.ranges[arguments.count++] = (hr_move_range){
                hr_store_on_device(extent->store), extent->offset, bytes, extent->buffer};
        if (arguments.count == HR_MOVE_RANGES || (arguments.count && i + 1 == count)) {
            status = hr_move_launch(context, &arguments, stream);
            arguments.count = 0;
        }
    }
    return status;
}
