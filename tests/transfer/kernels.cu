#include "transfer/kernels.h"

#include "headrace/kernel.h"

HR_INLINE void hold(call_arguments arguments) {
    const uint64_t longest = 20ULL * 1000 * 1000 * 1000;
    hr_span span = hr_span_of(arguments.view, arguments.offset, 1);
    HR_EACH_SPAN (span) {
        uint64_t start = hr_clock();
        hr_host_store32(&arguments.signal[0], 1, HR_RELEASE);
        while (!hr_host_load32(&arguments.signal[1], HR_ACQUIRE) && hr_clock() - start < longest)
            hr_pause(100 * 1000);
        hr_host_store32(&arguments.signal[0], 0, HR_RELEASE);
    }
}

HR_KERNEL(make_call, call_arguments) {
    if (arguments.call == CALL_READ)
        hr_read(arguments.view, arguments.offset, arguments.bytes, arguments.buffer);
    else if (arguments.call == CALL_WRITE)
        hr_write(arguments.view, arguments.offset, arguments.bytes, arguments.buffer);
    else if (arguments.call == CALL_PREFETCH)
        hr_prefetch(arguments.view, arguments.offset, arguments.bytes);
    else
        hold(arguments);
}
