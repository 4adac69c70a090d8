/* In a file of its own: beside it, ptxas gives run_reads over twice its usual registers. */
#include "core/tasks.h"

HR_KERNEL_BOUNDED(run_spans_bounded, task_list, 1024, 1) {
    EACH_TASK(read_span(from, job, SPAN))
}
