/* Crowds: far more threads than one short queue has request records, pieces or slots. */
#ifndef TESTS_CACHE_WRITES_RECORDS_H
#define TESTS_CACHE_WRITES_RECORDS_H

#include "headrace/launch.h"

/* `kernel` does what run_steps does. `cpu_threads` may be 0, for the usual number. */
int run_record_tests(const hr_kernel *kernel, uint32_t cpu_threads);

#endif
