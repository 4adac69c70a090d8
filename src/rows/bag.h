/* Embedding bags. A warp sums some columns of one bag, straight from the cache's lines and in the
 * order of the ids, so the result does not depend on what happened to be cached. */
#ifndef HEADRACE_ROWS_BAG_H
#define HEADRACE_ROWS_BAG_H

#include "rows/pieces.h"

enum {
    LANE_COLUMNS = HR_BAG_COLUMNS / HR_WARP_SIZE
};

/* Adds the columns from `first` to `end`, which start at `data`. */
HR_INLINE void add_columns(uint32_t type, double *sums, const char *data, uint32_t first,
                           uint32_t end, double weight) {
    for (uint32_t i = 0; i < LANE_COLUMNS; ++i) {
        uint32_t column = i * HR_WARP_SIZE + hr_lane();
        if (column >= first && column < end)
            sums[i] += weight * number_load(type, data, column - first);
    }
}

/* Adds the piece of each lane that has one: that of the id at `position` plus the lane's number.
 * The lanes pin their lines together, and are added as far as they have been served in a row. */
HR_INLINE void add_pieces(uint32_t lanes, const hr_rows_arguments *call, double *sums,
                          uint64_t position, hr_range piece) {
    hr_store_state *store = call->table.store;
    uint32_t shift = HR_TYPE_SHIFT(call->type);
    uint32_t done = 0;
    bool stuck = false; /* The first lane was not served, so now it asks alone. */
    for (uint32_t left = 0; (left = hr_ballot(lanes, done < piece.bytes));) {
        hr_place place = hr_place_of(store, piece.offset + done);
        bool asks = done < piece.bytes && (!stuck || hr_leads(left));
        int line = hr_span_pin(lanes, store, piece.offset + done,
                               piece.offset + (asks ? piece.bytes : done));
        if (line < 0 && line != -EAGAIN)
            piece.bytes = 0;
        uint32_t end = (uint32_t)hr_smaller(piece.bytes, done + store->line_bytes - place.skip);
        char *data = line >= 0 ? hr_line_data(store, &store->cache, line) + place.skip : NULL;
        uint32_t held = hr_ballot(lanes, line >= 0);
        uint32_t unfinished = hr_ballot(lanes, (line >= 0 ? end : done) < piece.bytes);
        uint32_t turn = held & (unfinished ^ (unfinished - 1)); /* up to the first of those */
        hr_converge(lanes);
        for (uint32_t rest = turn; rest; rest &= rest - 1) {
            uint32_t lane = hr_first(rest);
            const void *weights = call->bags.weights;
            add_columns(call->type, sums,
                        (const char *)(uintptr_t)hr_shuffle64(lanes, (uintptr_t)data, lane),
                        hr_shuffle(lanes, done, lane) >> shift,
                        hr_shuffle(lanes, end, lane) >> shift,
                        weights ? number_load(call->type, weights, position + lane) : 1);
        }
        hr_cache_release(lanes, store, line, false);
        done = turn >> hr_lane() & 1 ? end : done;
        stuck = !turn;
    }
}

HR_INLINE uint64_t bag_start(const hr_rows_arguments *call, uint64_t bag) {
    if (bag == call->bags.count)
        return call->ids.count;
    return call->bags.offsets ? (uint64_t)integer_load(call->ids.type, call->bags.offsets, bag)
                              : bag * (call->ids.count / call->bags.count);
}

/* Gives the number of rows in the bag. */
HR_INLINE uint64_t sum_bag(uint32_t lanes, const hr_rows_arguments *call, double *sums,
                           uint64_t bag, uint64_t piece_number) {
    uint64_t position = bag_start(call, bag);
    uint64_t end = bag_start(call, bag + 1);
    if (position > end || end > call->ids.count) {
        if (hr_leads(lanes))
            hr_report(call->table.store, -EINVAL, HR_CAUSE_BAG, bag, call->ids.count);
        return 0;
    }
    uint64_t members = 0;
    for (; position < end; position += HR_WARP_SIZE) {
        hr_range piece = {0, 0, NULL};
        bool member = position + hr_lane() < end;
        uint64_t row = member ? row_at(call, position + hr_lane()) : 0;
        member = member && !(call->bags.padded && (int64_t)row == call->bags.padding_id);
        if (member && row < call->row_count)
            piece = piece_of(call, bag, row, piece_number);
        else if (member)
            report_bad_id(call, position + hr_lane());
        members += hr_count(hr_ballot(lanes, member));
        add_pieces(lanes, call, sums, position, piece);
    }
    return members;
}

HR_INLINE void pool_bags(const hr_rows_arguments *call, hr_thread thread) {
    for (uint64_t item = thread.index / HR_WARP_SIZE; item < call->bags.count * call->row_pieces;
         item += thread.count / HR_WARP_SIZE) {
        uint64_t bag = item / call->row_pieces;
        uint64_t piece_number = item % call->row_pieces;
        double sums[LANE_COLUMNS] = {0};
        uint64_t members = sum_bag(hr_warp_lanes(), call, sums, bag, piece_number);
        bool averages = call->bags.pooling == HR_POOLING_MEAN && members;
        hr_range result = piece_of(call, bag, 0, piece_number);
        for (uint32_t i = 0; i < LANE_COLUMNS; ++i) {
            uint32_t column = i * HR_WARP_SIZE + hr_lane();
            if (column < result.bytes >> HR_TYPE_SHIFT(call->type))
                number_store(call->type, result.buffer, column,
                             averages ? sums[i] / (double)members : sums[i]);
        }
    }
}

#endif
