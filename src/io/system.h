/* The inside of an hr_io_system, for its executors. */
#ifndef HEADRACE_IO_SYSTEM_H
#define HEADRACE_IO_SYSTEM_H

#include "io/workers.h"

enum {
    HR_IO_NAME_BYTES = 128
};

struct hr_io_system {
    bool use_rings;
    bool need_rings;
    atomic_bool switched_off; /* It only ever becomes true, and orders nothing. */
    atomic_bool ring_failed;  /* some executor has had to use the workers after all */
    _Atomic uint32_t executor_count;
    hr_io_workers workers;
    char name_without_rings[HR_IO_NAME_BYTES];
};

#endif
