/* Makes a CPU context behave as a GPU's does towards transfers: memory is of several kinds, and a
 * copy takes effect only once its event has been asked about a few times. */
#ifndef TESTS_TRANSFER_SIMULATED_GPU_H
#define TESTS_TRANSFER_SIMULATED_GPU_H

#include "headrace/headrace.h"

/* Before the context's first transfer. What hr_alloc() then gives is of the kind asked for, and all
 * other memory is pageable. */
void simulate_gpu(hr_context *context);

/* A stream whose work does not end while it is held. */
void *simulated_stream(bool held);

/* Makes the copy after `count` more fail. */
void simulated_gpu_fail_copy(uint32_t count);

#endif
