/* The mix's kernels, with the lanes of port.h. */
#define HR_LANES_HEADER "lanes/port.h"
#include "mix/kernels.cu" /* NOLINT(bugprone-suspicious-include) */
