/* Summing the contributions to one row, which are a run of the sorted ids.
 *
 * The whole grid first sums every aligned group of 64 entries that lies inside one run, and then
 * every such group of 64 groups. A run's owner then has at most a few hundred terms to add, however
 * long the run is. The order depends on nothing but the ids. */
#ifndef HEADRACE_ROWS_SUMS_H
#define HEADRACE_ROWS_SUMS_H

#include "rows/sort.h"

enum {
    TERMS_AT_ONCE = 4 /* whose loads are in flight together */
};

/* The columns that the workspace has partial sums for. Terms of level 0 are the caller's rows. */
typedef struct slab {
    sorted_ids ids;
    uint64_t first;
    uint32_t columns;
    /* NULL, or for each position the row that it contributes, and a factor of the sum type. */
    const uint32_t *sources;
    const char *factors;
} slab;

HR_INLINE uint32_t terms_at(const sorted_ids *ids, uint32_t level) {
    return ids->count >> level * HR_FAN_IN_BITS;
}

HR_INLINE slab slab_from(const hr_rows_arguments *call, uint32_t type, sorted_ids ids,
                         uint64_t first) {
    uint32_t partials = terms_at(&ids, 1) + terms_at(&ids, 2);
    uint32_t room = call->workspace.partial_bytes >> HR_TYPE_SHIFT(HR_SUM_TYPE(type));
    uint64_t left = (call->row_bytes >> HR_TYPE_SHIFT(type)) - first;
    slab part = {ids, first, (uint32_t)hr_smaller(left, room / (partials ? partials : 1)), NULL,
                 NULL};
    return part;
}

/* Where the slab's columns of a partial sum start. */
HR_INLINE char *partial_at(const hr_rows_arguments *call, uint32_t type, const slab *part,
                           uint32_t level, uint32_t index) {
    uint64_t term = (level > 1 ? terms_at(&part->ids, 1) : 0) + index;
    return call->workspace.partials + (term * part->columns << HR_TYPE_SHIFT(HR_SUM_TYPE(type)));
}

/* Some of a slab's columns: `first`, `first + step` and so on, below `end`. */
typedef struct column_set {
    uint32_t first;
    uint32_t step;
    uint32_t end;
} column_set;

/* Where the slab's columns of a term of level 0 start. */
HR_INLINE const char *contribution_at(const hr_rows_arguments *call, uint32_t type,
                                      const slab *part, uint32_t index) {
    uint64_t position = sorted_position(&part->ids, index);
    return call->rows + (part->sources ? part->sources[position] : position) * call->row_bytes +
           (part->first << HR_TYPE_SHIFT(type));
}

/* Adds the terms from `index` to `end` of one level. */
HR_INLINE void add_terms(const hr_rows_arguments *call, uint32_t type, const slab *part,
                         column_set columns, uint32_t level, uint32_t index, uint32_t end,
                         number *sums) {
    HR_ROLLED for (; index < end; index += TERMS_AT_ONCE) {
        number terms[TERMS_AT_ONCE][HR_SLOT_COLUMNS];
        number factors[TERMS_AT_ONCE];
        HR_UNROLLED for (uint32_t i = 0; i < TERMS_AT_ONCE; ++i) {
            uint32_t term = index + i < end ? index + i : index;
            const char *from = level ? partial_at(call, type, part, level, term)
                                     : contribution_at(call, type, part, term);
            factors[i] = part->factors && !level && index + i < end
                             ? number_load(HR_SUM_TYPE(type), part->factors,
                                           sorted_position(&part->ids, term))
                             : number_of(1);
            HR_UNROLLED for (uint32_t k = 0; k < HR_SLOT_COLUMNS; ++k) {
                uint32_t column = columns.first + k * columns.step;
                terms[i][k] = index + i >= end || column >= columns.end ? number_of(0)
                              : level ? number_load(HR_SUM_TYPE(type), from, column)
                                      : number_load(type, from, column);
            }
        }
        HR_UNROLLED for (uint32_t i = 0; i < TERMS_AT_ONCE * HR_SLOT_COLUMNS; ++i) {
            sums[i % HR_SLOT_COLUMNS] =
                number_add(type, sums[i % HR_SLOT_COLUMNS], factors[i / HR_SLOT_COLUMNS],
                           terms[i / HR_SLOT_COLUMNS][i % HR_SLOT_COLUMNS]);
        }
    }
}

/* Fills in the partial sums of a level above 0. Each thread takes some columns of one. */
HR_INLINE void sum_level(const hr_rows_arguments *call, uint32_t type, const slab *part,
                         uint32_t level, hr_thread thread) {
    uint32_t shift = level * HR_FAN_IN_BITS;
    uint32_t step = (part->columns + HR_SLOT_COLUMNS - 1) / HR_SLOT_COLUMNS;
    for (uint32_t item = (uint32_t)thread.index; item < terms_at(&part->ids, level) * step;
         item += (uint32_t)thread.count) {
        uint32_t index = item / step;
        if (sorted_row(&part->ids, index << shift) !=
            sorted_row(&part->ids, ((index + 1) << shift) - 1))
            continue;
        column_set columns = {item % step, step, part->columns};
        number sums[HR_SLOT_COLUMNS] = {{0, 0}};
        add_terms(call, type, part, columns, level - 1, index << HR_FAN_IN_BITS,
                  (index + 1) << HR_FAN_IN_BITS, sums);
        HR_UNROLLED for (uint32_t k = 0; k < HR_SLOT_COLUMNS; ++k) {
            if (columns.first + k * step < columns.end)
                number_store(HR_SUM_TYPE(type), partial_at(call, type, part, level, index),
                             columns.first + k * step, sums[k]);
        }
    }
}

HR_INLINE void sum_levels(const hr_rows_arguments *call, uint32_t type, const slab *part,
                          hr_thread thread) {
    for (uint32_t level = 1; level <= HR_PARTIAL_LEVELS && terms_at(&part->ids, level); ++level) {
        sum_level(call, type, part, level, thread);
        grid_barrier(call->workspace.header, thread);
    }
}

/* The index after the last entry of the run that starts at `start`. */
HR_INLINE uint32_t run_end(const sorted_ids *ids, uint32_t start) {
    uint64_t row = sorted_row(ids, start);
    uint32_t last = start;
    uint32_t step = 1;
    for (; step < ids->count - last && sorted_row(ids, last + step) == row; step *= 2)
        last += step;
    while (step /= 2)
        last += step < ids->count - last && sorted_row(ids, last + step) == row ? step : 0;
    return last + 1;
}

/* Adds the entries from `start` to `end`: single ones up to a group's boundary, then groups up to a
 * larger group's, then those, and so down again. */
HR_INLINE void sum_run(const hr_rows_arguments *call, uint32_t type, const slab *part,
                       column_set columns, uint32_t start, uint32_t end, number *sums) {
    HR_ROLLED for (uint32_t stage = 0; start < end; ++stage) {
        uint32_t level = stage < HR_PARTIAL_LEVELS ? stage : 2 * HR_PARTIAL_LEVELS - stage;
        uint32_t shift = level * HR_FAN_IN_BITS;
        uint32_t above = (1U << (shift + HR_FAN_IN_BITS)) - 1;
        uint32_t stop = end >> shift << shift;
        if (stage < HR_PARTIAL_LEVELS)
            stop = (uint32_t)hr_smaller(stop, (start + above) & ~above);
        if (stop <= start)
            continue;
        add_terms(call, type, part, columns, level, start >> shift, stop >> shift, sums);
        start = stop;
    }
}

#endif
