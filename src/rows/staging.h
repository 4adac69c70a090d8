/* Copying a list's rows out of staging. */
#ifndef HEADRACE_ROWS_STAGING_H
#define HEADRACE_ROWS_STAGING_H

#include "rows/tile.h"

/* A list in its channel. Entry e is the part of slot `listed[e]`, and lies `stride` units after the
 * entry before. */
typedef struct staged_list {
    char *staging;
    uint32_t count;
    uint32_t stride;
} staged_list;

/* In staging, a part has the alignment of its buffer, so that it moves as vectors. */
HR_INLINE uint32_t part_skew(const hr_range *part) {
    return (uint32_t)((uintptr_t)part->buffer % HR_LIST_UNIT);
}

/* A part that is longer than staging takes several lists. */
HR_INLINE uint32_t listed_bytes(const hr_range *part) {
    return (uint32_t)hr_smaller(part->bytes, HR_LIST_PAYLOAD);
}

HR_INLINE char *staged_part(staged_list list, uint32_t entry, const hr_range *part) {
    return list.staging + (size_t)entry * list.stride * HR_LIST_UNIT + part_skew(part);
}

#if HR_WARP_SIZE == 1

HR_INLINE void unstage(const tile *work, staged_list list, uint32_t entries) {
    for (; entries; entries &= entries - 1) {
        const hr_range *part = &work->parts[work->listed[hr_first(entries)]];
        memcpy(part->buffer, staged_part(list, hr_first(entries), part), listed_bytes(part));
    }
}

#else

enum {
    STAGING_LOADS = 4,
    STRIDE_INVERSE_BITS = 21 /* A unit's index times the stride is below 2^21. */
};

/* Stores the bytes of a vector from `start` to `end`, which may lie outside it. */
HR_INLINE void store_edge(char *to, hr_vector vector, int32_t start, int32_t end) {
    HR_UNROLLED for (int32_t word = 0; word < HR_LIST_UNIT / 4; ++word) {
        if (start <= word * 4 && end >= word * 4 + 4) {
            ((uint32_t *)to)[word] = vector.words[word];
            continue;
        }
        HR_UNROLLED for (int32_t at = word * 4; at < word * 4 + 4; ++at) {
            if (at >= start && at < end)
                to[at] = (char)(vector.words[word] >> at % 4 * 8);
        }
    }
}

/* Copies the parts of `entries`. The lanes read staging as one array, since PCIe takes about as
 * long for a short read as for a whole line. */
HR_INLINE void unstage(const tile *work, staged_list list, uint32_t entries) {
    uint32_t count = entries ? list.count * list.stride : 0;
    uint32_t inverse = (1U << STRIDE_INVERSE_BITS) / list.stride + 1;
    HR_ROLLED for (uint32_t first = hr_lane(); first < count;
                   first += STAGING_LOADS * HR_WARP_SIZE) {
        hr_vector vectors[STAGING_LOADS] = {{{0}}};
        HR_UNROLLED for (uint32_t i = 0; i < STAGING_LOADS; ++i) {
            if (first + i * HR_WARP_SIZE < count)
                vectors[i] = ((const hr_vector *)list.staging)[first + i * HR_WARP_SIZE];
        }
        HR_UNROLLED for (uint32_t i = 0; i < STAGING_LOADS; ++i) {
            uint32_t index = first + i * HR_WARP_SIZE;
            uint32_t entry = index * inverse >> STRIDE_INVERSE_BITS;
            if (index >= count || !has_slot(entries, entry))
                continue;
            const hr_range *part = &work->parts[work->listed[entry]];
            int32_t start =
                (int32_t)(part_skew(part) - (index - entry * list.stride) * HR_LIST_UNIT);
            int32_t end = start + (int32_t)listed_bytes(part);
            if (start <= 0 && end >= HR_LIST_UNIT)
                *(hr_vector *)((char *)part->buffer - start) = vectors[i];
            else if (end > 0)
                store_edge((char *)part->buffer - start, vectors[i], start, end);
        }
    }
}

#endif

#endif
