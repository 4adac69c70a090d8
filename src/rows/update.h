/* Replacing rows, and adding to them. Each piece of the table has one warp that may change it, and
 * every warp reads all the ids to find its own. So repeated ids are applied in order, with neither
 * atomics nor memory to sort them in. */
#ifndef HEADRACE_ROWS_UPDATE_H
#define HEADRACE_ROWS_UPDATE_H

#include "rows/pieces.h"

/* Which of a row's pieces is this warp's, if that is below row_pieces. No row has more pieces than
 * there are warps. */
HR_INLINE uint32_t own_piece(uint64_t row, hr_thread thread) {
    uint32_t warps = (uint32_t)(thread.count / HR_WARP_SIZE);
    uint32_t first = (uint32_t)((row * 0x9E3779B97F4A7C15ULL >> 32) * warps >> 32);
    uint32_t piece = (uint32_t)(thread.index / HR_WARP_SIZE) + first;
    return piece < warps ? piece : piece - warps;
}

/* All lanes name one piece. An element always falls to the same lane, which orders its sums. */
HR_INLINE void add_piece(const hr_rows_arguments *call, hr_range piece) {
    uint32_t shift = HR_TYPE_SHIFT(call->type);
    hr_span span = hr_span_writable(call->table, piece.offset, piece.bytes);
    HR_EACH_SPAN (span) {
        uint64_t before = (span.offset - piece.offset) >> shift;
        for (uint32_t i = (hr_lane() - (uint32_t)before) % HR_WARP_SIZE; i < span.bytes >> shift;
             i += HR_WARP_SIZE)
            number_store(call->type, span.data, i,
                         number_load(call->type, span.data, i) +
                             call->scale * number_load(call->type, piece.buffer, before + i));
    }
}

/* The first `count` lanes each have the position of an id, in ascending order. */
HR_INLINE void apply_pieces(uint32_t lanes, const hr_rows_arguments *call, hr_thread thread,
                            uint64_t position, uint32_t count) {
    hr_range piece = {0, 0, NULL};
    uint64_t row = hr_lane() < count ? row_at(call, position) : call->row_count;
    if (row < call->row_count)
        piece = piece_of(call, position, row, own_piece(row, thread));
    bool last = hr_match(lanes, row) >> hr_lane() == 1;
    hr_converge(lanes);
    if (!call->adds)
        hr_write(call->table, piece.offset, last ? piece.bytes : 0, piece.buffer);
    else if (count > 1)
        hr_prefetch(call->table, piece.offset, last ? piece.bytes : 0);
    for (uint32_t lane = 0; call->adds && lane < count; ++lane) {
        hr_range theirs = {hr_shuffle64(lanes, piece.offset, lane),
                           hr_shuffle64(lanes, piece.bytes, lane),
                           (void *)(uintptr_t)hr_shuffle64(lanes, (uintptr_t)piece.buffer, lane)};
        add_piece(call, theirs);
    }
    hr_converge(lanes);
}

HR_INLINE void update_rows(const hr_rows_arguments *call, hr_thread thread) {
    uint32_t lanes = hr_warp_lanes();
    uint64_t position = 0;
    uint32_t count = 0;
    uint64_t next = 0;
    uint32_t found = 0; /* among the ids just before `next`, and not yet given to a lane */
    while (found || next < call->ids.count) {
        if (found) {
            position = hr_lane() == count++ ? next - HR_WARP_SIZE + hr_first(found) : position;
            found &= found - 1;
        } else {
            bool inside = next + hr_lane() < call->ids.count;
            uint64_t row = inside ? row_at(call, next + hr_lane()) : call->row_count;
            if (inside && row >= call->row_count && thread.index < HR_WARP_SIZE)
                report_bad_id(call, next + hr_lane());
            found = hr_ballot(lanes,
                              row < call->row_count && own_piece(row, thread) < call->row_pieces);
            next += HR_WARP_SIZE;
        }
        if (count == HR_WARP_SIZE || (count && !found && next >= call->ids.count)) {
            apply_pieces(lanes, call, thread, position, count);
            count = 0;
        }
    }
}

#endif
