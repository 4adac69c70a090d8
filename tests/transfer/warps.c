/* Stands in for the library's launch of the transfers' kernel, and runs it on simulated warps. */
#define HR_LANES_HEADER "support/warp_port.h"
#include "transfer/move.cu" /* NOLINT(bugprone-suspicious-include) */

static void run_lane(void *argument) {
    const hr_thread *warp = ((const void **)argument)[1];
    hr_move_kernel.cpu(((const void **)argument)[0],
                       (hr_thread){warp->index * WARP_SIZE + warp_lane(), warp->count * WARP_SIZE});
}

static void run_warp(const void *arguments, hr_thread warp) {
    const void *launch[] = {arguments, &warp};
    uint64_t seed = ((const hr_move_arguments *)arguments)->ranges[0].bytes + warp.index;
    warp_run(WARP_SIZE, seed, run_lane, (void *)launch);
}

static const hr_kernel on_warps = {"transfers on simulated warps", run_warp, NULL};

#define hr_move_kernel on_warps
#include "transfer/enqueue.c" /* NOLINT(bugprone-suspicious-include) */
