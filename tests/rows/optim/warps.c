/* Stands in for the library's optimiser steps, and runs their kernels on simulated warps. */
#define HR_LANES_HEADER "support/warp_port.h"
#include "cache/context.h"
#include "rows/step_kernels.cu" /* NOLINT(bugprone-suspicious-include) */

/* As on a GPU, some tiles do not use all their slots. */
static int step_on_warps(hr_context *context, const hr_kernel *kernel, hr_grid grid,
                         const hr_step_arguments *given) {
    hr_step_arguments call = *given;
    call.gradient.call.tile_slots = call.gradient.columns % 5 ? HR_TILE_SLOTS : 7;
    return hr_launch(context, &on_warps, grid,
                     &(warp_launch){kernel, &call, call.gradient.call.ids.count});
}

#define hr_launch step_on_warps
#include "rows/optim.c" /* NOLINT(bugprone-suspicious-include) */
