/* Replacing rows, and adding to them. With the ids sorted, one slot of one tile owns each segment
 * of a row that changes, and changes it once. */
#ifndef HEADRACE_ROWS_UPDATE_H
#define HEADRACE_ROWS_UPDATE_H

#include "rows/copy.h"
#include "rows/pin.h"
#include "rows/sums.h"

/* What the threads of a block share. */
typedef struct update_block {
    union { /* A barrier lies between their uses. */
        sorter counts;
        tile tiles[HR_UPDATE_BLOCK_WARPS];
    };
    uint32_t runs[HR_UPDATE_BLOCK_WARPS][HR_TILE_SLOTS][2]; /* each slot's start and end */
} update_block;

/* Whether the entry is of a row in the table, and `neighbour` is not of the same. */
HR_INLINE bool ends_run(const hr_rows_arguments *call, const sorted_ids *ids, uint64_t index,
                        uint64_t neighbour) {
    if (index >= ids->count)
        return false;
    uint64_t row = sorted_row(ids, (uint32_t)index);
    return row < call->row_count &&
           (neighbour >= ids->count || sorted_row(ids, (uint32_t)neighbour) != row);
}

HR_INLINE void replace_tile(const hr_rows_arguments *call, tile *work) {
    uint32_t backoff = 0;
    for (uint32_t left = 0; (left = tile_unfinished(work));) {
        tile_pin(call, work, left, TO_REPLACE, backoff);
        tile_copy(call, work, true);
        backoff = tile_release(call, work, left, true, backoff);
    }
}

/* The last entry of each run gives the row its bytes. */
HR_INLINE void replace_rows(const hr_rows_arguments *call, tile *work, const sorted_ids *ids,
                            hr_thread thread) {
    for (uint64_t first = thread.index / HR_WARP_SIZE * call->tile_slots;
         first < ids->count * call->row_segments;
         first += thread.count / HR_WARP_SIZE * call->tile_slots) {
        EACH_SLOT (i) {
            uint64_t index = first + i;
            uint64_t segment = split_item(&index, call->row_segments);
            hr_range range = {0, 0, NULL};
            if (i < call->tile_slots && ends_run(call, ids, index, index + 1))
                range = segment_of(call, sorted_position(ids, (uint32_t)index),
                                   sorted_row(ids, (uint32_t)index), segment);
            work->ranges[i] = range;
        }
        hr_converge(ALL_LANES);
        replace_tile(call, work);
    }
}

HR_INLINE void scatter_rows(const hr_rows_arguments *call, update_block *block, hr_thread thread) {
    hr_workspace_header *header = call->workspace.header;
    workspace_enter(header, thread);
    for (uint64_t first = 0; first < call->ids.count; first += call->workspace.capacity) {
        sorted_ids ids = sort_ids(call, &block->counts, first, thread);
        replace_rows(call, &block->tiles[warp_in_block()], &ids, thread);
        grid_barrier(header, thread);
    }
    workspace_leave(header, thread);
}

/* Adds a run's sum to the columns of its pinned part that fall to `slot`. The range's buffer is in
 * the caller's first row, which tells the part's place in the row. */
HR_INLINE void add_to_part(const hr_rows_arguments *call, uint32_t type, const slab *part,
                           const tile *work, uint32_t owner, const uint32_t *run, uint32_t slot) {
    uint32_t team = call->team_slots;
    uint64_t in_row = (uint64_t)((char *)work->ranges[owner].buffer - call->rows);
    uint32_t first = (uint32_t)((in_row >> HR_TYPE_SHIFT(type)) - part->first);
    void *cached = work->parts[owner].buffer;
    number scale = {call->single_scale, call->scale};
    column_set columns = {first + (slot & (team - 1)), team,
                          first + ((uint32_t)work->parts[owner].bytes >> HR_TYPE_SHIFT(type))};
    for (; columns.first < columns.end; columns.first += team * HR_SLOT_COLUMNS) {
        number olds[HR_SLOT_COLUMNS];
        number sums[HR_SLOT_COLUMNS] = {{0, 0}};
        HR_UNROLLED for (uint32_t k = 0; k < HR_SLOT_COLUMNS; ++k) {
            uint32_t column = columns.first + k * team;
            olds[k] =
                column < columns.end ? number_load(type, cached, column - first) : number_of(0);
        }
        sum_run(call, type, part, columns, run[0], run[1], sums);
        HR_UNROLLED for (uint32_t k = 0; k < HR_SLOT_COLUMNS; ++k) {
            uint32_t column = columns.first + k * team;
            if (column < columns.end)
                number_store(type, cached, column - first,
                             number_add(type, olds[k], scale, sums[k]));
        }
    }
}

HR_INLINE void add_tile_runs(const hr_rows_arguments *call, uint32_t type, const slab *part,
                             update_block *block) {
    tile *work = &block->tiles[warp_in_block()];
    uint32_t backoff = 0;
    for (uint32_t left = 0; (left = tile_unfinished(work));) {
        uint32_t pinned = 0;
        tile_pin(call, work, left, TO_CHANGE, backoff);
        EACH_SLOT (i)
            pinned |= vote(i, work->lines[i] >= 0);
        EACH_SLOT (i) {
            for (uint32_t owners = pinned & team_of(call, i); owners; owners &= owners - 1)
                add_to_part(call, type, part, work, hr_first(owners),
                            block->runs[warp_in_block()][hr_first(owners)], i);
        }
        backoff = tile_release(call, work, left, true, backoff);
    }
}

/* The first entry of each run adds the run's sum to the row. */
HR_INLINE void add_slab(const hr_rows_arguments *call, uint32_t type, const slab *part,
                        update_block *block, hr_thread thread) {
    uint64_t start = part->first << HR_TYPE_SHIFT(type);
    uint64_t bytes = (uint64_t)part->columns << HR_TYPE_SHIFT(type);
    uint64_t segments = (bytes + call->segment_bytes - 1) / call->segment_bytes;
    for (uint64_t first = thread.index / HR_WARP_SIZE * call->tile_slots;
         first < part->ids.count * segments;
         first += thread.count / HR_WARP_SIZE * call->tile_slots) {
        EACH_SLOT (i) {
            uint64_t index = first + i;
            uint64_t at = split_item(&index, segments) * call->segment_bytes;
            uint32_t *run = block->runs[warp_in_block()][i];
            hr_range range = {0, 0, NULL};
            if (i < call->tile_slots && ends_run(call, &part->ids, index, index - 1)) {
                run[0] = (uint32_t)index;
                run[1] = run_end(&part->ids, run[0]);
                range = bytes_of_row(call, 0, sorted_row(&part->ids, run[0]), start + at,
                                     start + hr_smaller(at + call->segment_bytes, bytes));
            }
            block->tiles[warp_in_block()].ranges[i] = range;
        }
        hr_converge(ALL_LANES);
        add_tile_runs(call, type, part, block);
    }
}

HR_INLINE void add_sorted(const hr_rows_arguments *call, uint32_t type, sorted_ids ids,
                          update_block *block, hr_thread thread) {
    for (slab part = slab_from(call, type, ids, 0); part.columns;
         part = slab_from(call, type, ids, part.first + part.columns)) {
        sum_levels(call, type, &part, thread);
        add_slab(call, type, &part, block, thread);
        grid_barrier(call->workspace.header, thread);
    }
}

/* `wide` is a constant, so that the kernel for narrower types has no arithmetic on doubles. */
HR_INLINE void add_rows(const hr_rows_arguments *call, bool wide, update_block *block,
                        hr_thread thread) {
    workspace_enter(call->workspace.header, thread);
    for (uint64_t first = 0; first < call->ids.count; first += call->workspace.capacity) {
        sorted_ids ids = sort_ids(call, &block->counts, first, thread);
        if (wide)
            add_sorted(call, HR_TYPE_F64, ids, block, thread);
        else if (call->type == HR_TYPE_F32)
            add_sorted(call, HR_TYPE_F32, ids, block, thread);
        else if (call->type == HR_TYPE_F16)
            add_sorted(call, HR_TYPE_F16, ids, block, thread);
        else
            add_sorted(call, HR_TYPE_BF16, ids, block, thread);
    }
    workspace_leave(call->workspace.header, thread);
}

#endif
