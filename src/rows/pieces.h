/* From ids to the bytes of the table and of the caller's buffer. */
#ifndef HEADRACE_ROWS_PIECES_H
#define HEADRACE_ROWS_PIECES_H

#include "headrace/kernel.h"
#include "rows/numbers.h"
#include "rows/rows.h"

/* The row that the id at `position` names. For a bad id it is not below row_count. */
HR_INLINE uint64_t row_at(const hr_rows_arguments *call, uint64_t position) {
    int64_t id = integer_load(call->ids.type, call->ids.data, position);
    return (uint64_t)id + (id < 0 && call->ids.from_end ? call->row_count : 0);
}

HR_INLINE void report_bad_id(const hr_rows_arguments *call, uint64_t position) {
    hr_report(call->table.store, -ERANGE, HR_CAUSE_ROW,
              (uint64_t)integer_load(call->ids.type, call->ids.data, position), call->row_count);
}

HR_INLINE hr_range piece_of(const hr_rows_arguments *call, uint64_t position, uint64_t row,
                            uint64_t piece) {
    uint64_t start = piece * call->piece_bytes;
    hr_range range = {row * call->row_bytes + start,
                      hr_smaller(call->row_bytes - start, call->piece_bytes),
                      call->rows + position * call->row_bytes + start};
    return range;
}

HR_INLINE void clear_piece(hr_range piece) {
    HR_ROLLED for (uint64_t i = 0; i < piece.bytes; ++i)((char *)piece.buffer)[i] = 0;
}

#endif
