/* The order in which a careful read tries an extent's members: first without the slow ones and
 * without waiting long, and in the end with all of them, one block at a time. */
#ifndef HEADRACE_BACKEND_VOLUME_ATTEMPT_H
#define HEADRACE_BACKEND_VOLUME_ATTEMPT_H

#include "backend/volume/io_batch.h"
#include "backend/volume/volume.h"

typedef struct hr_block_counts {
    _Atomic uint64_t bytes;
    _Atomic uint64_t bad;
    _Atomic uint64_t repaired;
    _Atomic uint64_t lost;
} hr_block_counts;

/* The masks are of pieces. */
typedef struct hr_attempt {
    uint32_t avoid;
    uint32_t silent; /* of those, the ones that have let the whole time-out pass */
    hr_patience patience;
    bool is_last;
    uint32_t timed_out; /* for the attempt to set; it must then leave its batch's memory alone */
} hr_attempt;

/* Calls `attempt` until it has had an answer to every read, and either succeeded or run out of
 * ways. It returns -EIO if what it read was not enough. */
int hr_persist(const hr_spot *spot, bool thorough, int (*attempt)(void *state, hr_attempt *how),
               void *state);

/* For a mismatch that redundancy does not make up for, or that a scrub would count. Returns
 * -ESTALE, and fails the volume, if another writer may be the cause. */
int hr_explain_mismatch(hr_io_channel *channel, hr_volume *volume);

/* `counts` may be NULL. */
void hr_count_bad_blocks(hr_link *link, uint32_t count, bool repaired, hr_block_counts *counts);

#endif
