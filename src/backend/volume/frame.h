/* One stripe in a channel's memory: read, checked, reconstructed and repaired. */
#ifndef HEADRACE_BACKEND_VOLUME_FRAME_H
#define HEADRACE_BACKEND_VOLUME_FRAME_H

#include "backend/volume/attempt.h"

typedef struct hr_fetch {
    const hr_spot *spot;
    const uint32_t *sums;          /* the stripe's */
    uint32_t wanted[HR_MAX_WIDTH]; /* rows, for each role */
    bool thorough;                 /* Slow members are waited for, not gone round. */
    hr_block_counts *counts;       /* or NULL */
    uint32_t lost_rows;            /* those in which a wanted block could not be had */
} hr_fetch;

/* Puts the wanted blocks in channel->frame, and returns -EIO if some are lost. Those are taken out
 * of `wanted`. Under the turn, or with `in_place` held. */
int hr_frame_fetch(hr_io_channel *channel, hr_fetch *fetch);

/* The data roles lie in the order of the volume's bytes. */
static inline uint8_t *hr_frame_block(const hr_io_channel *channel, uint32_t role, uint32_t row) {
    return channel->frame->memory + hr_bytes_of(role * HR_ROWS + row);
}

/* Points `roles` at one row of the frame. */
void hr_frame_row(const hr_io_channel *channel, const hr_volume *volume, uint32_t row,
                  uint8_t **roles);

/* Adds calls for some rows of a role to channel->frame. `instead` may be NULL. */
void hr_frame_add(hr_io_channel *channel, hr_io_kind kind, const hr_spot *spot, uint32_t role,
                  uint32_t rows, hr_link *instead);

/* The rows of a chunk that a run of the stripe's data blocks covers. */
static inline uint32_t hr_rows_in(uint32_t role, uint32_t first, uint32_t count) {
    uint32_t start = MAX(first, role * HR_ROWS);
    uint32_t end = MIN(first + count, (role + 1) * HR_ROWS);
    return start < end ? ((1U << (end - start)) - 1) << start % HR_ROWS : 0;
}

#endif
