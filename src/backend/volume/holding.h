/* The ranges that this writer holds, and the pages that it shares with its neighbours.
 *
 * A page of checksums covers a band of stripes, and a map covers an extent. So up to four pages at
 * a range's edges are partly other writers'. Each is changed only under the label's lock, from a
 * fresh copy, by a transaction that is settled before the lock is given back. For reading, the
 * holding keeps a copy, whose words for its own stripes nobody else changes.
 *
 * A range may also start or end within a stripe. That lies in a shared page, so the same lock
 * covers the reading and rewriting of its blocks and parity. Without the lock they could not be
 * checked or decoded, so the holding keeps its own bytes of that stripe in memory, as a border.
 *
 * To change a shared page, a writer takes the lock, recovers any journal in `sharing`, commits a
 * label with its own there, reads the page anew and makes the transaction. It then flushes, and
 * commits a label with a new journal id and without that bit. The first write to a new part of a
 * shared map costs the same.
 *
 * A writer takes a deposed writer's ranges out of the table after recovering its journal, and
 * its own after giving its journal a new id. */
#ifndef HEADRACE_BACKEND_VOLUME_HOLDING_H
#define HEADRACE_BACKEND_VOLUME_HOLDING_H

#include "backend/volume/io_batch.h"
#include "backend/volume/volume.h"

enum {
    HR_EDGE_PAGES = 4
};

typedef struct hr_border {
    hr_stretch stretch; /* of the volume; empty at a side that has no border */
    char *bytes;
    struct hr_border *next; /* of the volume's */
} hr_border;

typedef struct hr_holding {
    hr_volume *volume;
    hr_range range;
    hr_border borders[2];
    uint32_t users;
    uint32_t edge_count;
    hr_page edges[HR_EDGE_PAGES];
    struct hr_holding *next;
} hr_holding;

/* ---- holding.c, under the turn ---- */

/* Takes a range, or joins a holding of the same one. Waits and fails as hr_holders_clear() does,
 * and returns -ENOENT if the volume has been deleted. */
int hr_holding_take(hr_io_channel *channel, hr_range range, const char *action,
                    const hr_waiter *waiter, hr_holding **holding);

/* Nothing of its range is buffered, unless it has other users. */
int hr_holding_give(hr_io_channel *channel, hr_holding *holding);

/* A holding that covers the range, or NULL. */
hr_holding *hr_holding_over(const hr_drives *pool, const hr_range *range);

static inline hr_range hr_whole_volume(const hr_volume *volume) {
    return (hr_range){.volume_id = volume->entry.id, .end = UINT64_MAX};
}

/* Its bytes, in a volume whose stripes have that many. */
static inline hr_stretch hr_range_in_stripes_of(const hr_range *range, uint64_t stripe_bytes) {
    uint64_t start = range->first * stripe_bytes + range->head;
    if (range->end == UINT64_MAX)
        return (hr_stretch){start, UINT64_MAX};
    return (hr_stretch){start, (range->end - (range->tail != 0)) * stripe_bytes + range->tail};
}

static inline hr_stretch hr_range_bytes(const hr_volume *volume, const hr_range *range) {
    hr_stretch bytes = hr_range_in_stripes_of(range, volume->stripe_bytes);
    return (hr_stretch){bytes.start, MIN(bytes.end, volume->entry.bytes)};
}

/* Only the order counts for the next two, and the largest stripes give the same as any. */
static inline hr_stretch hr_range_order(const hr_range *range) {
    return hr_range_in_stripes_of(range, (uint64_t)HR_MAX_WIDTH * HR_CHUNK_BYTES);
}

static inline bool hr_ranges_overlap(const hr_range *a, const hr_range *b) {
    return a->volume_id == b->volume_id && hr_overlap(hr_range_order(a), hr_range_order(b));
}

static inline bool hr_range_covers(const hr_range *outer, const hr_range *inner) {
    return outer->volume_id == inner->volume_id &&
           hr_covers(hr_range_order(outer), hr_range_order(inner));
}

/* ---- borders.c ---- */

/* Reads a holding's borders, once it is in the pool's list. Under the turn and the label's lock. */
int hr_borders_load(hr_io_channel *channel, hr_holding *holding);
void hr_borders_free(hr_holding *holding);

/* Any thread may call these two. The first gives a write to every border that it touches. The
 * second copies what the holding's borders have of a read, and leaves `io` with the rest. */
void hr_borders_write(hr_volume *volume, const hr_io *io);
void hr_borders_read(const hr_holding *holding, hr_io *io);

/* ---- edges.c, under the turn; the first two also with `in_place` held ---- */

/* Whether a page covers stripes that this writer may not have. */
bool hr_page_is_shared(const hr_spot *spot, uint32_t index);

/* The holdings' copy of a shared page, or NULL. */
const hr_page *hr_edge_find(const hr_spot *spot, uint32_t index);

/* Updates the holdings' copies, if they have any. With `in_place` held for writing. */
void hr_edge_put(const hr_volume *volume, const hr_page *page);

/* Reads a holding's edges, and the others', from the members. Under the label's lock. */
int hr_edges_load(hr_io_channel *channel, hr_holding *fresh);

/* A transaction that changes shared pages lies between these two. The first takes the label's lock,
 * and may give up the turn for a while. The second returns the first failure. */
int hr_sharing_begin(hr_io_channel *channel);
int hr_sharing_end(hr_io_channel *channel, int status);

#endif
