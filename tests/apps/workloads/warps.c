/* Stands in for the kernels whose lanes work together, and runs them on simulated warps. */
#define HR_LANES_HEADER "support/warp_port.h"
#include "apps/scan/fetch_kernels.cu" /* NOLINT(bugprone-suspicious-include) */
#include "apps/scan/scan_kernels.cu"  /* NOLINT(bugprone-suspicious-include) */

typedef int launcher(hr_context *, const hr_kernel *, hr_grid, const void *);
launcher __real_hr_launch, __wrap_hr_launch;

int __wrap_hr_launch(hr_context *context, const hr_kernel *kernel, hr_grid grid,
                     const void *arguments) {
    static uint64_t launches;
    if (kernel != &fetch_pieces && kernel != &matvec_rows && kernel != &kmeans_assign &&
        kernel != &convert_to_floats)
        return __real_hr_launch(context, kernel, grid, arguments);
    return __real_hr_launch(context, &on_warps, grid,
                            &(warp_launch){kernel, arguments, ++launches});
}
