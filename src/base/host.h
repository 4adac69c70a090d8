/* How much of the machine this process may use. Containers and batch systems set that with control
 * groups, which sysconf() does not see. */
#ifndef HEADRACE_BASE_HOST_H
#define HEADRACE_BASE_HOST_H

#include <stdint.h>

/* What goes before /sys and /proc: $HEADRACE_SYSTEM_ROOT, or "". */
const char *hr_system_root(void);

/* The cores that the process may run on, or its CPU quota rounded up if that is less. */
uint32_t hr_core_count(void);

/* The machine's RAM in bytes, or the process's limit if that is less. Swap is not counted. */
uint64_t hr_memory_bytes(void);

/* How much more the process could use now without swapping. The page cache counts as free. */
uint64_t hr_memory_available(void);

#endif
