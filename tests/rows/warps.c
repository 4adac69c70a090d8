/* Stands in for the library's calls on rows, and runs their kernels on simulated warps. */
#define HR_LANES_HEADER "lanes/port.h"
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

static int launch_on_warps(hr_context *context, const hr_kernel *kernel, hr_grid grid,
                           const hr_rows_arguments *call) {
    static const hr_kernel warps = {"rows on simulated warps", run_warp, NULL};
    warp_launch launch = {kernel, *call, {0, 0}};
    launch.call.warp_pieces = call->row_bytes % 3 ? WARP_SIZE : 5;
    return hr_launch(context, &warps, grid, &launch);
}

#define hr_launch launch_on_warps
#include "rows/rows.c" /* NOLINT(bugprone-suspicious-include) */
