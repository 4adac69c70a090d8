#include "workloads/rows_kernels.h"

#include "headrace/kernel.h"

/* Reads that one thread has in flight. A GPU keeps a drive busy with the number of its threads. */
enum {
    READS_IN_FLIGHT = HR_WARP_SIZE > 1 ? 1 : 32
};

HR_KERNEL(read_range, range_arguments) {
    if (thread.index == 0)
        hr_read(arguments.view, arguments.offset, arguments.bytes, arguments.to);
}

/* Past the last piece this reads 0 bytes, which keeps the lanes of a warp together. */
HR_INLINE hr_ticket start_piece(const gather_arguments *batch, uint64_t piece) {
    uint64_t offset = 0;
    uint64_t bytes = 0;
    uint8_t *to = batch->to;
    if (piece < batch->piece_count) {
        uint32_t row = (uint32_t)piece / batch->pieces_per_row;
        uint32_t start = (uint32_t)piece % batch->pieces_per_row * batch->piece_bytes;
        offset = batch->rows[row] * batch->row_bytes + batch->first_byte + start;
        bytes = hr_smaller(batch->width - start, batch->piece_bytes);
        to += (uint64_t)row * batch->width + start;
    }
    return hr_read_async(batch->table, offset, bytes, to);
}

HR_KERNEL(gather_rows, gather_arguments) {
    uint64_t lane = thread.index % HR_WARP_SIZE;
    for (uint64_t first = (thread.index - lane) * READS_IN_FLIGHT; first < arguments.piece_count;
         first += thread.count * READS_IN_FLIGHT) {
        hr_ticket tickets[READS_IN_FLIGHT];
        for (uint64_t i = 0; i < READS_IN_FLIGHT; ++i)
            tickets[i] = start_piece(&arguments, first + i * HR_WARP_SIZE + lane);
        bool failed = false;
        for (uint64_t i = 0; i < READS_IN_FLIGHT; ++i)
            failed |= hr_wait(arguments.table, tickets[i]) != 0;
        if (failed)
            return;
    }
}
