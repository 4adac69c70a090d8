/* The graph kernels on simulated warps of 32 lanes. Each of a CPU context's threads is one warp. */
#define HR_LANES_HEADER "support/warp_port.h"
#include <stdlib.h>

#include "apps/graph/cases.h"
#include "apps/graph/kernels.h"
#include "headrace/kernel.h"

typedef struct warp_launch {
    void (*body)(graph_arguments, hr_thread);
    const graph_arguments *arguments;
    hr_thread warp;
} warp_launch;

static void run_lane(void *argument) {
    const warp_launch *launch = argument;
    launch->body(*launch->arguments, (hr_thread){launch->warp.index * WARP_SIZE + warp_lane(),
                                                 launch->warp.count * WARP_SIZE});
}

static void run_warp(warp_launch launch) {
    warp_run(WARP_SIZE, (uint64_t)launch.arguments->round << 32 | launch.warp.index, run_lane,
             &launch);
}

#undef HR_KERNEL
#define HR_KERNEL(name, type)                                                                      \
    static void name##_body(type arguments, hr_thread thread);                                     \
    static void name##_warp(const void *arguments, hr_thread warp) {                               \
        run_warp((warp_launch){name##_body, arguments, warp});                                     \
    }                                                                                              \
    const hr_kernel name = {#name, name##_warp, NULL};                                             \
    static void name##_body(const type arguments, hr_thread thread)

/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "apps/graph/sweep_async.cu"
#include "apps/graph/sweep_plain.cu"
#include "apps/graph/sweep_sync.cu"
#include "apps/graph/vertices.cu"
/* NOLINTEND(bugprone-suspicious-include) */

int main(void) {
    setenv("HEADRACE_TEST_DEVICE", "cpu", 1);
    return FIBERS_ARE_CHECKED ? run_graph_cases(5, 300) : run_graph_cases(8, 4500);
}
