#include "backend/ram/kernels.h"

HR_KERNEL(read_uncached, ram_call) {
    hr_range range = arguments.range;
    hr_wait(arguments.view,
            hr_read_uncached(arguments.view, range.offset, range.bytes, range.buffer));
}

HR_KERNEL(flush_in_kernel, ram_call) {
    hr_flush(arguments.view);
}
