/* Copying between a tile's pinned parts and its ranges' buffers. */
#ifndef HEADRACE_ROWS_COPY_H
#define HEADRACE_ROWS_COPY_H

#include "rows/tile.h"

#if HR_WARP_SIZE == 1

HR_INLINE void tile_copy(const hr_rows_arguments *call, const tile *work, bool to_lines) {
    (void)call;
    EACH_SLOT (i) {
        const hr_range *part = &work->parts[i];
        if (part->buffer)
            memcpy(to_lines ? part->buffer : work->ranges[i].buffer,
                   to_lines ? work->ranges[i].buffer : part->buffer, part->bytes);
    }
}

#else

enum {
    COPY_LOADS = 8 /* in flight for each lane */
};

/* The parts are taken as one array of units, part_units for each, which the lanes walk together. So
 * every load and store is coalesced, however short a row is. Returns NULL past a part's end. */
HR_INLINE char *unit_at(const hr_rows_arguments *call, const tile *work, uint32_t index,
                        uint32_t unit_bytes, bool in_line) {
    uint32_t slot = (uint32_t)(index * call->part_inverse >> HR_PART_INVERSE_BITS);
    uint32_t at = (index - slot * call->part_units) * unit_bytes;
    const hr_range *part = &work->parts[slot % HR_TILE_SLOTS];
    if (slot >= HR_TILE_SLOTS || !part->buffer || at >= (uint32_t)part->bytes)
        return NULL;
    return (char *)(in_line ? part->buffer : work->ranges[slot].buffer) + at;
}

#define DEFINE_TILE_COPY(name, type)                                                               \
    HR_INLINE void name(const hr_rows_arguments *call, const tile *work, bool to_lines) {          \
        HR_ROLLED for (uint32_t first = hr_lane(); first < call->tile_slots * call->part_units;    \
                       first += COPY_LOADS * HR_WARP_SIZE) {                                       \
            type units[COPY_LOADS] = {0};                                                          \
            HR_UNROLLED for (uint32_t i = 0; i < COPY_LOADS; ++i) {                                \
                const char *from =                                                                 \
                    unit_at(call, work, first + i * HR_WARP_SIZE, sizeof(type), !to_lines);        \
                if (from)                                                                          \
                    units[i] = *(const type *)from;                                                \
            }                                                                                      \
            HR_UNROLLED for (uint32_t i = 0; i < COPY_LOADS; ++i) {                                \
                char *to = unit_at(call, work, first + i * HR_WARP_SIZE, sizeof(type), to_lines);  \
                if (to)                                                                            \
                    *(type *)to = units[i];                                                        \
            }                                                                                      \
        }                                                                                          \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses) */
DEFINE_TILE_COPY(copy_vectors, hr_vector)
DEFINE_TILE_COPY(copy_words, uint32_t)
DEFINE_TILE_COPY(copy_halves, uint16_t)
DEFINE_TILE_COPY(copy_bytes, uint8_t)
/* NOLINTEND(bugprone-macro-parentheses) */

HR_INLINE void tile_copy(const hr_rows_arguments *call, const tile *work, bool to_lines) {
    if (call->unit_bytes == sizeof(hr_vector))
        copy_vectors(call, work, to_lines);
    else if (call->unit_bytes == sizeof(uint32_t))
        copy_words(call, work, to_lines);
    else if (call->unit_bytes == sizeof(uint16_t))
        copy_halves(call, work, to_lines);
    else
        copy_bytes(call, work, to_lines);
}

#endif

#endif
