/* Reading a tile's misses straight from a resident file's pinned pages.
 *
 * Loads from host memory beyond what PCIe keeps in flight queue up inside the GPU, and there they
 * hold up loads from its own memory: the batch's hits, and other streams' kernels too. So warps
 * take turns. One that has its turn waits for nothing else. */
#ifndef HEADRACE_ROWS_RESIDENT_H
#define HEADRACE_ROWS_RESIDENT_H

#include "rows/tile.h"

enum {
    RESIDENT_READERS = 192, /* at once, each with up to 2 KiB in flight */
    PAUSE_PER_READER = 20   /* nanoseconds for each that is ahead: less than any of them takes */
};

HR_INLINE void resident_take_turn(hr_channel_turns *turns) {
    uint32_t ticket = hr_atomic_add32(&turns->readers_asked, 1, HR_RELAXED);
    for (int32_t ahead = 0;
         (ahead = (int32_t)(ticket - hr_atomic_load32(&turns->readers_done, HR_RELAXED)) -
                  RESIDENT_READERS) >= 0;)
        hr_pause((uint32_t)hr_smaller((uint64_t)(ahead + 1) * PAUSE_PER_READER, HR_MAX_BACKOFF));
}

HR_INLINE void read_resident(const hr_rows_arguments *call, const tile *work, uint32_t slots) {
    if (hr_leads(ALL_LANES))
        resident_take_turn(call->channels.turns);
    EACH_SLOT (i) {
        const hr_range *part = &work->parts[i];
        bool wanted = has_slot(slots, i);
        hr_copy_lanes(ALL_LANES, part->buffer,
                      wanted ? call->table.store->resident + part->offset : NULL,
                      wanted ? (uint32_t)part->bytes : 0);
    }
    if (hr_leads(ALL_LANES))
        hr_atomic_add32(&call->channels.turns->readers_done, 1, HR_RELAXED);
}

#endif
