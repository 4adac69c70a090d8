/* How much memory the row tiers of this process may hold: as much as stays available beside them.
 * So one process takes up to half of what is free, and n that do the same leave 1 / (n + 1). */
#ifndef HEADRACE_BACKEND_RAM_ALLOWANCE_H
#define HEADRACE_BACKEND_RAM_ALLOWANCE_H

#include <stdbool.h>
#include <stdint.h>

/* The caller touches the memory at once, so that other processes see that it is taken. */
bool hr_allowance_take(uint64_t bytes);
void hr_allowance_return(uint64_t bytes);

/* Whether others have since taken so much that the tiers should shrink. */
bool hr_allowance_exceeded(void);

/* hr_memory_available(), as of a moment ago. */
uint64_t hr_allowance_available(void);

#endif
