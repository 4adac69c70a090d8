#include "rows/step.h"

/* As an update, it leaves a thread 64 registers. */
#define STEP_KERNEL(name) GRID_KERNEL(name, hr_step_arguments, HR_UPDATE_BLOCK_WARPS * 32, 2)

HR_INLINE step_block *own_step_block(void) {
    HR_BLOCK_SHARED step_block block;
    return &block;
}

STEP_KERNEL(hr_step_kernel) {
    step_rows(&arguments, false, own_step_block(), thread);
}

STEP_KERNEL(hr_step_f64_kernel) {
    step_rows(&arguments, true, own_step_block(), thread);
}
