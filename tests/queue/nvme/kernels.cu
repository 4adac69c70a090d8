#include "queue/nvme/kernels.h"

#include "headrace/kernel.h"

HR_KERNEL(make_calls, call_list) {
    for (uint64_t i = thread.index; i < arguments.count; i += thread.count) {
        call own = arguments.calls[i];
        hr_range range = {own.offset, own.bytes, own.buffer};
        hr_operation operation = own.what == READ            ? HR_OP_READ
                                 : own.what == READ_UNCACHED ? HR_OP_READ_UNCACHED
                                 : own.what == WRITE         ? HR_OP_WRITE
                                                             : HR_OP_WRITE_THROUGH;
        int status = 0;
        if (own.what == PREFETCH)
            hr_prefetch(own.view, own.offset, own.bytes);
        else
            status = hr_wait(own.view, hr_submit(own.view, operation, &range, 1, NULL, 0));
        arguments.calls[i].status = status;
    }
}
