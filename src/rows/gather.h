/* Gathering and prefetching rows. Each lane takes a piece of one. */
#ifndef HEADRACE_ROWS_GATHER_H
#define HEADRACE_ROWS_GATHER_H

#include "rows/regions.h"

/* Reads that one thread has in flight. A GPU keeps a drive busy with the number of its threads. */
enum {
    READS_IN_FLIGHT = HR_WARP_SIZE > 1 ? 1 : 32
};

/* Gives the item's piece. One of a bad id is cleared, and like an item past the end is empty. */
HR_INLINE hr_range find_piece(const hr_rows_arguments *call, uint64_t item) {
    hr_range none = {0, 0, NULL};
    if (item >= call->ids.count * call->row_pieces || hr_lane() >= call->warp_pieces)
        return none;
    uint64_t position = call->row_pieces == 1 ? item : item / call->row_pieces;
    uint64_t row = row_at(call, position);
    hr_range piece = piece_of(call, position, row, item - position * call->row_pieces);
    if (row < call->row_count)
        return piece;
    report_bad_id(call, position);
    clear_piece(piece);
    return none;
}

/* Copies the pieces that lie in one cached line, without the cost of a request. Starts the rest. */
HR_INLINE hr_ticket start_piece(uint32_t lanes, const hr_rows_arguments *call, hr_range piece) {
    hr_store_state *store = call->table.store;
    hr_place place = hr_place_of(store, piece.offset);
    bool simple = piece.bytes && piece.bytes <= store->line_bytes - place.skip;
    int line = hr_cache_hit(lanes, store, simple ? place.key : HR_NO_KEY);
    if (hr_any(lanes, line >= 0)) {
        char *from = line >= 0 ? hr_line_data(store, &store->cache, line) + place.skip : NULL;
        hr_copy_lanes(lanes, piece.buffer, from, from ? (uint32_t)piece.bytes : 0);
        hr_cache_release(lanes, store, line, false);
    }
    bool left = call->region_shift && leave_piece(lanes, call, piece, simple && line < 0);
    hr_range missed = {piece.offset, line < 0 && !left ? piece.bytes : 0, piece.buffer};
    hr_ticket ticket = {0};
    if (hr_any(lanes, missed.bytes != 0))
        ticket = hr_start(lanes, store, HR_OP_READ, true, &missed, 1, NULL, 0);
    return ticket;
}

HR_INLINE void gather_rows(const hr_rows_arguments *call, hr_thread thread) {
    uint32_t lanes = hr_warp_lanes();
    uint64_t batch = (uint64_t)call->warp_pieces * READS_IN_FLIGHT;
    for (uint64_t first = thread.index / HR_WARP_SIZE * batch;
         first < call->ids.count * call->row_pieces; first += thread.count / HR_WARP_SIZE * batch) {
        hr_range pieces[READS_IN_FLIGHT];
        hr_ticket tickets[READS_IN_FLIGHT];
        for (uint64_t i = 0; i < READS_IN_FLIGHT; ++i) {
            pieces[i] = find_piece(call, first + i * call->warp_pieces + hr_lane());
            hr_converge(lanes);
            tickets[i] = start_piece(lanes, call, pieces[i]);
        }
        for (uint64_t i = 0; i < READS_IN_FLIGHT; ++i)
            if (hr_any(lanes, tickets[i].value != 0) &&
                hr_await(lanes, call->table.store, tickets[i], true))
                clear_piece(pieces[i]);
    }
}

/* More rows than fill the table's share of the cache would be evicted unread, and read twice. */
HR_INLINE void prefetch_rows(const hr_rows_arguments *call, hr_thread thread) {
    if (!call->ids.count) /* The launch that loads the kernel has no table. */
        return;
    const hr_store_state *store = call->table.store;
    uint64_t room = (uint64_t)store->cache.set_count * store->cache.ways * store->line_bytes;
    uint64_t count = hr_smaller(call->ids.count, (room - 1) / call->row_bytes + 1);
    uint32_t lanes = hr_warp_lanes();
    for (uint64_t i = thread.index; hr_any(lanes, i < count); i += thread.count) {
        uint64_t row = i < count ? row_at(call, i) : call->row_count;
        hr_converge(lanes);
        hr_prefetch(call->table, row * call->row_bytes,
                    row < call->row_count ? call->row_bytes : 0);
    }
}

#endif
