/* The graph kernels on simulated warps of 32 lanes. Each of a CPU context's threads is one warp. */
#define HR_LANES_HEADER "support/warp_port.h"
#include <stdlib.h>

#include "apps/graph/cases.h"
#include "apps/graph/kernels.h"
#include "headrace/kernel.h"

#undef HR_KERNEL
#define HR_KERNEL(name, type)                                                                      \
    static void name##_body(type arguments, hr_thread thread);                                     \
    static void name##_lane(const void *arguments, hr_thread lane) {                               \
        name##_body(*(const type *)arguments, lane);                                               \
    }                                                                                              \
    static void name##_warp(const void *arguments, hr_thread warp) {                               \
        uint64_t round = ((const type *)arguments)->round;                                         \
        warp_run(name##_lane, arguments, warp, WARP_SIZE, round << 32 | warp.index);               \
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
