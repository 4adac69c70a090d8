/* Stands in for the library's calls on rows, and runs their kernels on simulated warps. */
#define HR_LANES_HEADER "support/warp_port.h"
#include "cache/context.h"
#include "rows/row_kernels.cu" /* NOLINT(bugprone-suspicious-include) */

typedef struct warp_launch {
    const hr_kernel *kernel;
    hr_rows_arguments call;
    hr_thread warp;
} warp_launch;

static void run_lane(void *argument) {
    const warp_launch *launch = argument;
    launch->kernel->cpu(&launch->call, (hr_thread){launch->warp.index * WARP_SIZE + warp_lane(),
                                                   launch->warp.count * WARP_SIZE});
}

static void run_warp(const void *arguments, hr_thread warp) {
    warp_launch launch = *(const warp_launch *)arguments;
    launch.warp = warp;
    warp_run(WARP_SIZE, launch.call.ids.count + warp.index, run_lane, &launch);
}

typedef int launcher(hr_context *context, const hr_kernel *kernel, hr_grid grid,
                     const void *arguments);

static int launch_on_warps(launcher *inner, hr_context *context, const hr_kernel *kernel,
                           hr_grid grid, const hr_rows_arguments *call) {
    static const hr_kernel warps = {"rows on simulated warps", run_warp, NULL};
    warp_launch launch = {kernel, *call, {0, 0}};
    launch.call.tile_slots = call->row_bytes % 3 ? HR_TILE_SLOTS : 5;
    return inner(context, &warps, grid, &launch);
}

#define hr_launch(...) launch_on_warps(hr_launch, __VA_ARGS__)
#define hr_launch_locked(...) launch_on_warps(hr_launch_locked, __VA_ARGS__)
#include "rows/rows.c" /* NOLINT(bugprone-suspicious-include) */
