#include "apps/scan/fetch_kernels.h"

#include "headrace/kernel.h"

/* Neighbouring pieces go to different warps, since a warp copies for its lanes one by one. */
HR_INLINE uint64_t first_piece(hr_thread thread) {
    return thread.index % HR_WARP_SIZE * (thread.count / HR_WARP_SIZE) +
           thread.index / HR_WARP_SIZE;
}

HR_INLINE bool has_piece(const fetch_job *job, uint64_t piece) {
    return job->bytes > piece * job->piece_bytes;
}

HR_KERNEL_BOUNDED(fetch_pieces, fetch_arguments, 1024, 1) {
    uint32_t lanes = hr_warp_lanes();
    const fetch_job *job = &arguments.start;
    for (uint64_t i = first_piece(thread); hr_any(lanes, has_piece(job, i)); i += thread.count) {
        hr_range range = {0, 0, NULL};
        if (has_piece(job, i)) {
            uint64_t done = i * job->piece_bytes;
            range.offset = job->ids ? (uint64_t)job->ids[i] * job->piece_bytes : job->offset + done;
            range.bytes = hr_smaller(job->bytes - done, job->piece_bytes);
            range.buffer = job->to + done;
        }
        hr_converge(lanes);
        hr_ticket ticket = hr_submit(arguments.view, job->ids ? HR_OP_READ : HR_OP_READ_UNCACHED,
                                     &range, 1, NULL, 0);
        if (has_piece(job, i))
            job->tickets[i] = ticket;
    }

    job = &arguments.finish;
    for (uint64_t i = first_piece(thread); hr_any(lanes, has_piece(job, i)); i += thread.count) {
        hr_ticket ticket = {0};
        if (has_piece(job, i))
            ticket = job->tickets[i];
        hr_converge(lanes);
        hr_wait(arguments.view, ticket); /* A failure reaches the host by itself. */
    }
}
