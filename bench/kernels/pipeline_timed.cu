#include "kernels/pipeline_steps.h"

HR_KERNEL_BOUNDED(bench_steps_timed, struct pipeline_arguments, STEPS_BLOCK_THREADS, 1) {
    run_steps(&arguments, thread, true);
}
