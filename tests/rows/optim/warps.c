/* Stands in for the library's optimiser steps, and runs their kernels on simulated warps. */
#define HR_LANES_HEADER "support/warp_port.h"
#include "cache/context.h"
#include "rows/step_kernels.cu" /* NOLINT(bugprone-suspicious-include) */

typedef struct warp_step {
    const hr_kernel *kernel;
    const hr_step_arguments *call;
    hr_thread first_lane;
} warp_step;

static void step_on_lane(void *argument) {
    const warp_step *step = argument;
    hr_thread lane = step->first_lane;
    lane.index += warp_lane();
    step->kernel->cpu(step->call, lane);
}

static void step_on_warp(const void *arguments, hr_thread warp) {
    warp_step step = *(const warp_step *)arguments;
    step.first_lane = (hr_thread){warp.index * WARP_SIZE, warp.count * WARP_SIZE};
    warp_run(WARP_SIZE, step.call->gradient.call.ids.count + warp.index, step_on_lane, &step);
}

/* As on a GPU, some tiles do not use all their slots. */
static int step_on_warps(hr_context *context, const hr_kernel *kernel, hr_grid grid,
                         const hr_step_arguments *given) {
    static const hr_kernel warps = {"a step on simulated warps", step_on_warp, NULL};
    hr_step_arguments call = *given;
    call.gradient.call.tile_slots = call.gradient.columns % 5 ? HR_TILE_SLOTS : 7;
    warp_step step = {kernel, &call, {0, 0}};
    return hr_launch(context, &warps, grid, &step);
}

#define hr_launch step_on_warps
#include "rows/optim.c" /* NOLINT(bugprone-suspicious-include) */
