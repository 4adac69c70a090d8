#include "kernels.h"

HR_KERNEL(fetch_batch, struct batch) {
    for (uint64_t i = thread.index; i < arguments.count; i += thread.count)
        arguments.tickets[i] = hr_read_async(arguments.table, arguments.offsets[i],
                                             arguments.row_bytes, arguments.rows[i]);
}

HR_KERNEL(digest_batch, struct batch) {
    bool failed = false; /* the cause reaches the host's hr_sync() */
    for (uint64_t i = thread.index; i < arguments.count; i += thread.count)
        failed |= hr_wait(arguments.table, arguments.tickets[i]) != 0;
    for (uint64_t i = thread.index; i < arguments.count && !failed; i += thread.count)
        arguments.digests[i] = digest_row(arguments.rows[i], arguments.rounds);
}
