/* In a file of its own, so that its bounds cannot change how the other kernels are compiled. */
#include "api/core/tasks.h"

HR_KERNEL_BOUNDED(run_spans_bounded, task_list, 1024, 1) {
    EACH_TASK(read_span(from, job, SPAN))
}
