/* Reading a gather's scattered misses in the order of their addresses.
 *
 * A GPU translates the addresses of host memory in regions, and remembers only a few. So random
 * small reads of a large resident table take up to half as long again as the same reads in order.
 * The gather therefore only marks such a row in the caller's buffer, and a second kernel sorts the
 * marked rows by region and reads them. That takes no memory of its own, which calls would have to
 * share. A row that really starts with the mark is merely read twice. */
#ifndef HEADRACE_ROWS_REGIONS_H
#define HEADRACE_ROWS_REGIONS_H

#include "rows/pieces.h"

enum {
    THREAD_IDS = 64, /* a bit of a word each */
    LOADS_AT_ONCE = 8,
    BUCKETS = 128,
    MOST_SORTED = (HR_WARP_SIZE > 1 ? 256 : 8) * HR_WARP_SIZE
};

/* A block's share of the work: the ids of one slice of the call that lie in one class of regions.
 */
typedef struct share {
    uint64_t first;
    uint32_t class_number;
} share;

typedef struct sorter {
    uint32_t ends[BUCKETS];
    uint32_t taken;
    uint16_t places[MOST_SORTED]; /* in the slice */
} sorter;

/* Marks the piece of each lane that `missed`, and gives true, unless another missed in its region.
 * Such rows are quick to read at once, and would all fall to a few blocks of the second kernel. */
HR_INLINE bool leave_piece(uint32_t lanes, const hr_rows_arguments *call, hr_range piece,
                           bool missed) {
    uint32_t neighbours = hr_match(lanes, missed ? piece.offset >> call->region_shift : ~0ULL);
    if (!missed || hr_count(neighbours) > 1)
        return false;
    *(uint64_t *)piece.buffer = HR_LEFT_MARK;
    return true;
}

HR_INLINE uint64_t region_of(const hr_rows_arguments *call, uint64_t row) {
    return row * call->row_bytes >> call->region_shift;
}

/* Where in the slice this thread's id `number` is. */
HR_INLINE uint32_t own_place(uint32_t number) {
    return number * hr_block_size() + hr_block_rank();
}

/* Gives a bit for each of this thread's ids that is in the share and marked. */
HR_INLINE uint64_t find_marks(const hr_rows_arguments *call, share ours) {
    uint64_t marked = 0;
    HR_ROLLED for (uint32_t first = 0; first < THREAD_IDS; first += LOADS_AT_ONCE) {
        uint64_t words[LOADS_AT_ONCE];
        HR_UNROLLED for (uint32_t i = 0; i < LOADS_AT_ONCE; ++i) {
            uint64_t position = ours.first + own_place(first + i);
            words[i] = row_at(call, hr_smaller(position, call->ids.count - 1));
        }
        HR_UNROLLED for (uint32_t i = 0; i < LOADS_AT_ONCE; ++i) {
            uint64_t position = ours.first + own_place(first + i);
            bool wanted = position < call->ids.count &&
                          region_of(call, words[i]) % HR_REGION_CLASSES == ours.class_number;
            words[i] = wanted ? *(const uint64_t *)(call->rows + position * call->row_bytes) : 0;
        }
        HR_UNROLLED for (uint32_t i = 0; i < LOADS_AT_ONCE; ++i) {
            marked |= (uint64_t)(words[i] == HR_LEFT_MARK) << (first + i);
        }
    }
    return marked;
}

HR_INLINE uint32_t count_in_bucket(const hr_rows_arguments *call, sorter *list, uint64_t position) {
    uint64_t bucket = region_of(call, row_at(call, position)) / HR_REGION_CLASSES % BUCKETS;
    return hr_block_add32(&list->ends[bucket], 1);
}

/* A counting sort by the whole block. Gives those of `marked` that the list has no room for. */
HR_INLINE uint64_t sort_marks(const hr_rows_arguments *call, share ours, sorter *list,
                              uint64_t marked) {
    for (uint32_t i = hr_block_rank(); i < BUCKETS; i += hr_block_size())
        list->ends[i] = 0;
    hr_block_barrier();
    for (uint64_t left = marked; left; left &= left - 1)
        count_in_bucket(call, list, ours.first + own_place(hr_first64(left)));
    hr_block_barrier();
    if (hr_block_rank() == 0) {
        list->taken = 0;
        for (uint32_t i = 0, start = 0; i < BUCKETS; ++i) {
            uint32_t count = list->ends[i];
            list->ends[i] = start;
            start += count;
        }
    }
    hr_block_barrier();
    for (uint64_t left = marked; left; left &= left - 1) {
        uint32_t place = own_place(hr_first64(left));
        uint32_t rank = count_in_bucket(call, list, ours.first + place);
        if (rank < MOST_SORTED) {
            list->places[rank] = (uint16_t)place;
            marked ^= 1ULL << hr_first64(left);
        }
    }
    hr_block_barrier();
    return marked;
}

/* A lane with no row to read passes a position past the end. */
HR_INLINE void read_row(uint32_t lanes, const hr_rows_arguments *call, uint64_t position) {
    uint64_t row = position < call->ids.count ? row_at(call, position) : call->row_count;
    hr_range piece = {0, 0, NULL};
    if (row < call->row_count)
        piece = piece_of(call, position, row, 0);
    hr_converge(lanes);
    if (hr_move(lanes, call->table.store, HR_OP_READ, piece))
        clear_piece(piece);
}

/* Warps take a few rows at a time, so that the whole block stays within a few regions. */
HR_INLINE void read_sorted(uint32_t lanes, const hr_rows_arguments *call, share ours,
                           sorter *list) {
    uint32_t count = (uint32_t)hr_smaller(list->ends[BUCKETS - 1], MOST_SORTED);
    for (;;) {
        uint32_t first = hr_leads(lanes) ? hr_block_add32(&list->taken, call->warp_pieces) : 0;
        first = hr_shuffle(lanes, first, hr_first(lanes));
        if (first >= count)
            return;
        bool reads = hr_lane() < call->warp_pieces && first + hr_lane() < count;
        read_row(lanes, call, reads ? ours.first + list->places[first + hr_lane()] : ~0ULL);
    }
}

/* No thread holds a line or a request at a barrier, so none keeps another from reaching it. */
HR_INLINE void gather_marked_rows(const hr_rows_arguments *call, hr_thread thread) {
    HR_BLOCK_SHARED sorter list;
    uint32_t lanes = hr_warp_lanes();
    for (uint64_t number = thread.index / hr_block_size();;
         number += thread.count / hr_block_size()) {
        share ours = {number / HR_REGION_CLASSES * THREAD_IDS * hr_block_size(),
                      (uint32_t)(number % HR_REGION_CLASSES)};
        if (ours.first >= call->ids.count)
            return;
        uint64_t left = sort_marks(call, ours, &list, find_marks(call, ours));
        read_sorted(lanes, call, ours, &list);
        for (; hr_any(lanes, left != 0); left &= left - 1)
            read_row(lanes, call, left ? ours.first + own_place(hr_first64(left)) : ~0ULL);
        hr_block_barrier();
    }
}

#endif
