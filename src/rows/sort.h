/* Sorting a batch's ids by row, with repeats kept in their order: a radix sort by the whole grid.
 *
 * CUB's is a series of kernels. The workspace would then be held between two of them, and another
 * stream's update that waited for it could keep the next from ever starting. */
#ifndef HEADRACE_ROWS_SORT_H
#define HEADRACE_ROWS_SORT_H

#include "rows/grid.h"

/* Some consecutive ids of a call, sorted. Bad ones come last, as the row after the table's. */
typedef struct sorted_ids {
    const uint64_t *entries;
    uint64_t first; /* the position in the call that the entries' positions count from */
    uint32_t count;
    uint32_t position_bits; /* An entry is a row's number above so many bits of position. */
} sorted_ids;

HR_INLINE uint64_t sorted_row(const sorted_ids *ids, uint32_t index) {
    return ids->entries[index] >> ids->position_bits;
}

HR_INLINE uint64_t sorted_position(const sorted_ids *ids, uint32_t index) {
    return ids->first + (ids->entries[index] & ((1U << ids->position_bits) - 1));
}

/* A block's counts. Each warp has a slice of the entries, and slices are in the order of warps. */
typedef struct sorter {
    uint32_t by_warp[HR_UPDATE_BLOCK_WARPS][HR_DIGITS];
    uint32_t totals[HR_DIGITS]; /* of the whole grid */
    uint32_t starts[HR_DIGITS]; /* where the block's entries go */
} sorter;

typedef struct sort_pass {
    const uint64_t *from;
    uint64_t *to;
    uint32_t *counts;
    uint32_t shift;
    uint32_t block;
    uint32_t blocks; /* that sort; the rest only pass the barriers */
    uint32_t start;  /* of the warp's slice */
    uint32_t end;
} sort_pass;

HR_INLINE uint32_t digit_of(const sort_pass *pass, uint64_t entry) {
    return (uint32_t)(entry >> pass->shift) % HR_DIGITS;
}

/* Publishes the block's counts, and leaves each warp the number that earlier warps have. */
HR_INLINE void count_digits(sorter *block, const sort_pass *pass) {
    uint32_t *own = block->by_warp[warp_in_block()];
    for (uint32_t digit = hr_lane(); digit < HR_DIGITS; digit += HR_WARP_SIZE)
        own[digit] = 0;
    hr_converge(ALL_LANES);
    for (uint32_t i = pass->start + hr_lane(); i < pass->end; i += HR_WARP_SIZE)
        hr_block_add32(&own[digit_of(pass, pass->from[i])], 1);
    hr_block_barrier();
    for (uint32_t digit = hr_block_rank(); digit < HR_DIGITS; digit += hr_block_size()) {
        uint32_t before = 0;
        for (uint32_t warp = 0; warp < hr_block_size() / HR_WARP_SIZE; ++warp) {
            uint32_t count = block->by_warp[warp][digit];
            block->by_warp[warp][digit] = before;
            before += count;
        }
        pass->counts[pass->block * HR_DIGITS + digit] = before;
    }
}

HR_INLINE void find_starts(sorter *block, const sort_pass *pass) {
    for (uint32_t digit = hr_block_rank(); digit < HR_DIGITS; digit += hr_block_size()) {
        uint32_t total = 0;
        uint32_t before = 0;
        HR_UNROLLED_BY(16) for (uint32_t other = 0; other < pass->blocks; ++other) {
            uint32_t count = pass->counts[other * HR_DIGITS + digit];
            total += count;
            before += other < pass->block ? count : 0;
        }
        block->totals[digit] = total;
        block->starts[digit] = before;
    }
    hr_block_barrier();
    for (uint32_t digit = hr_block_rank(); digit < HR_DIGITS; digit += hr_block_size()) {
        uint32_t start = block->starts[digit];
        for (uint32_t lower = 0; lower < digit; ++lower)
            start += block->totals[lower];
        block->starts[digit] = start;
    }
    hr_block_barrier();
}

HR_INLINE void move_entries(sorter *block, const sort_pass *pass) {
    uint32_t *own = block->by_warp[warp_in_block()];
    for (uint32_t first = pass->start; first < pass->end; first += HR_WARP_SIZE) {
        bool present = first + hr_lane() < pass->end;
        uint64_t entry = present ? pass->from[first + hr_lane()] : 0;
        uint32_t digit = digit_of(pass, entry);
        uint32_t peers = hr_match(ALL_LANES, present ? digit : (uint32_t)HR_DIGITS);
        if (present)
            pass->to[block->starts[digit] + own[digit] + hr_rank(peers)] = entry;
        hr_converge(ALL_LANES);
        if (present && hr_leads(peers))
            own[digit] += hr_count(peers);
        hr_converge(ALL_LANES);
    }
}

HR_INLINE sort_pass plan_sort(const hr_workspace *workspace, uint32_t count, uint32_t position_bits,
                              hr_thread thread) {
    uint32_t worth = (count + HR_SORTER_ENTRIES - 1) / HR_SORTER_ENTRIES;
    uint32_t blocks =
        (uint32_t)hr_smaller(thread.count / hr_block_size(), hr_smaller(worth, HR_MAX_SORTERS));
    uint32_t warps = blocks * (hr_block_size() / HR_WARP_SIZE);
    uint64_t slice = (count + warps - 1) / warps;
    uint64_t start = thread.index / HR_WARP_SIZE * slice;
    sort_pass pass = {workspace->entries[0],
                      workspace->entries[1],
                      workspace->digit_counts,
                      position_bits,
                      (uint32_t)(thread.index / hr_block_size()),
                      blocks,
                      (uint32_t)hr_smaller(start, count),
                      (uint32_t)hr_smaller(start + slice, count)};
    return pass;
}

/* Each warp has written its own slice of the entries. Returns where they are once sorted. */
HR_INLINE const uint64_t *sort_entries(const hr_rows_arguments *call, sorter *block, sort_pass pass,
                                       hr_thread thread) {
    const hr_workspace *workspace = &call->workspace;
    uint64_t higher = call->row_count;
    do {
        if (pass.block < pass.blocks)
            count_digits(block, &pass);
        grid_barrier(workspace->header, thread);
        if (pass.block < pass.blocks) {
            find_starts(block, &pass);
            move_entries(block, &pass);
        }
        grid_barrier(workspace->header, thread);
        uint64_t *spare = (uint64_t *)pass.from;
        pass.from = pass.to;
        pass.to = spare;
        pass.shift += HR_DIGIT_BITS;
    } while (higher >>= HR_DIGIT_BITS);
    return pass.from;
}

/* Sorts as many of the ids from `first` on as the workspace holds, and reports the bad ones. */
HR_INLINE sorted_ids sort_ids(const hr_rows_arguments *call, sorter *block, uint64_t first,
                              hr_thread thread) {
    const hr_workspace *workspace = &call->workspace;
    uint32_t count = (uint32_t)hr_smaller(call->ids.count - first, workspace->capacity);
    sort_pass pass = plan_sort(workspace, count, HR_POSITION_BITS, thread);
    for (uint32_t i = pass.start + hr_lane(); i < pass.end; i += HR_WARP_SIZE) {
        uint64_t row = row_at(call, first + i);
        if (row >= call->row_count)
            report_bad_id(call, first + i);
        workspace->entries[0][i] = hr_smaller(row, call->row_count) << HR_POSITION_BITS | i;
    }
    sorted_ids ids = {sort_entries(call, block, pass, thread), first, count, HR_POSITION_BITS};
    return ids;
}

#endif
