/* Stands in for the kernels whose lanes work together, and runs them on simulated warps. */
#define HR_LANES_HEADER "support/warp_port.h"
#include "apps/scan/fetch_kernels.cu" /* NOLINT(bugprone-suspicious-include) */
#include "apps/scan/scan_kernels.cu"  /* NOLINT(bugprone-suspicious-include) */

typedef struct warp_launch {
    const hr_kernel *kernel;
    const void *arguments;
    uint64_t seed;
    hr_thread warp;
} warp_launch;

static void run_lane(void *argument) {
    const warp_launch *launch = argument;
    hr_thread lane = {launch->warp.index * WARP_SIZE + warp_lane(), launch->warp.count * WARP_SIZE};
    launch->kernel->cpu(launch->arguments, lane);
}

static void run_warp(const void *arguments, hr_thread warp) {
    warp_launch launch = *(const warp_launch *)arguments;
    launch.warp = warp;
    warp_run(WARP_SIZE, launch.seed + warp.index, run_lane, &launch);
}

typedef int launcher(hr_context *, const hr_kernel *, hr_grid, const void *);
launcher __real_hr_launch, __wrap_hr_launch;

int __wrap_hr_launch(hr_context *context, const hr_kernel *kernel, hr_grid grid,
                     const void *arguments) {
    static const hr_kernel warps = {"workloads on simulated warps", run_warp, NULL};
    static uint64_t launches;
    if (kernel != &fetch_pieces && kernel != &matvec_rows && kernel != &kmeans_assign &&
        kernel != &convert_to_floats)
        return __real_hr_launch(context, kernel, grid, arguments);
    return __real_hr_launch(context, &warps, grid,
                            &(warp_launch){kernel, arguments, .seed = ++launches});
}
