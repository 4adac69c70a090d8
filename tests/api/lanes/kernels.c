/* The mix's kernels, with the lanes of warp_port.h. */
#define HR_LANES_HEADER "support/warp_port.h"
#include "api/mix/kernels.cu" /* NOLINT(bugprone-suspicious-include) */
