/* The mix of tests/mix and the crowds of tests/writes on simulated warps, which runs the library's
 * warp-cooperative code without a GPU. Each of a CPU context's threads is one warp. */
#include <stdlib.h>

#include "lanes/warp.h"
#include "mix/run.h"
#include "writes/records.h"
#include "writes/steps.h"

enum {
    FEWEST_WARPS = 2,
    MOST_WARPS = FIBERS_ARE_CHECKED ? 3 : 8,
    CROWD_WARPS = 48, /* four lanes for each request record */
    GPU_THREADS_PER_WARP = 512,
    PARTIAL_WARP = 19, /* two copy teams, and lanes left over */
    OPERATIONS = 20000,
    MILLISECONDS = 500
};

extern const hr_kernel steps_in_lanes;

typedef struct warp_launch {
    const hr_kernel *kernel;
    const void *arguments;
    hr_thread warp;
} warp_launch;

static void run_lane(void *argument) {
    const warp_launch *launch = argument;
    hr_thread thread = {launch->warp.index * warp_size() + warp_lane(),
                        launch->warp.count * warp_size()};
    launch->kernel->cpu(launch->arguments, thread);
}

static void run_warp(const void *arguments, hr_thread warp) {
    const mix_arguments *mix = arguments;
    warp_launch launch = {&mix_kernel, mix, warp};
    uint64_t seed = pattern_word(mix->seed + mix->first_step) + mix->first_thread + warp.index;
    warp_run(mix->block_threads, seed, run_lane, &launch);
}

static mix_shape shape(const hr_context *context, const mix_configuration *configuration) {
    static const hr_kernel kernel = {"mix on simulated warps", run_warp, NULL};
    (void)context;
    uint32_t warps = configuration->gpu_threads / GPU_THREADS_PER_WARP;
    warps = warps < MOST_WARPS ? warps : MOST_WARPS;
    return (mix_shape){&kernel,
                       {warps > FEWEST_WARPS ? warps : FEWEST_WARPS, 1, NULL},
                       configuration->odd_blocks ? PARTIAL_WARP : WARP_SIZE};
}

static void run_warp_of_steps(const void *arguments, hr_thread warp) {
    warp_launch launch = {&steps_in_lanes, arguments, warp};
    warp_run(WARP_SIZE, warp.index, run_lane, &launch);
}

static int run_crowds(void) {
    static const hr_kernel kernel = {"steps on simulated warps", run_warp_of_steps, NULL};
    if (!FIBERS_ARE_CHECKED)
        return run_record_tests(&kernel, CROWD_WARPS);
    print_message("skipping the crowds: they have too many lanes for ThreadSanitizer\n");
    return 0;
}

int main(void) {
    setenv("HEADRACE_TEST_DEVICE", "cpu", 1);
    mix_target target = {"lanes", test_options(), shape, WARP_SIZE, OPERATIONS, MILLISECONDS};
    target.options.cpu_threads = MOST_WARPS;
    int failed = mix_run(&target);
    return failed + run_crowds() != 0;
}
