#include "rows/bag.h"
#include "rows/gather.h"
#include "rows/update.h"

HR_KERNEL(hr_gather_kernel, hr_rows_arguments) {
    gather_rows(&arguments, thread);
}

HR_KERNEL_BOUNDED(hr_gather_marked_kernel, hr_rows_arguments, HR_MARKED_BLOCK_THREADS, 1) {
    gather_marked_rows(&arguments, thread);
}

HR_KERNEL(hr_prefetch_kernel, hr_rows_arguments) {
    prefetch_rows(&arguments, thread);
}

HR_KERNEL(hr_update_kernel, hr_rows_arguments) {
    update_rows(&arguments, thread);
}

HR_KERNEL(hr_bag_kernel, hr_rows_arguments) {
    pool_bags(&arguments, thread);
}
