/* Stands in for the library's launch of the transfers' kernel, and runs it on simulated warps. */
#define HR_LANES_HEADER "support/warp_port.h"
#include "transfer/move.cu" /* NOLINT(bugprone-suspicious-include) */

static void run_warp(const void *arguments, hr_thread warp) {
    uint64_t seed = ((const hr_move_arguments *)arguments)->ranges[0].bytes + warp.index;
    warp_run(hr_move_kernel.cpu, arguments, warp, WARP_SIZE, seed);
}

static const hr_kernel move_on_warps = {"transfers on simulated warps", run_warp, NULL};

#define hr_move_kernel move_on_warps
#include "transfer/enqueue.c" /* NOLINT(bugprone-suspicious-include) */
