/* The ranges that this writer holds, and the pages that it shares with its neighbours.
 *
 * A range is whole stripes, but a page of checksums covers a band of them and a map covers an
 * extent. So up to four pages at a range's edges are partly other writers'. Each is changed only
 * under the label's lock, from a fresh copy, by a transaction that is settled before the lock is
 * given back. For reading, the holding keeps a copy, whose words for its own stripes nobody else
 * changes. */
#ifndef HEADRACE_BACKEND_VOLUME_HOLDING_H
#define HEADRACE_BACKEND_VOLUME_HOLDING_H

#include "backend/volume/io_batch.h"
#include "backend/volume/volume.h"

enum {
    HR_EDGE_PAGES = 4
};

typedef struct hr_holding {
    hr_volume *volume;
    hr_range range;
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

static inline uint64_t hr_range_end_byte(const hr_volume *volume, const hr_range *range) {
    return range->end > volume->entry.bytes / volume->stripe_bytes
               ? volume->entry.bytes
               : range->end * volume->stripe_bytes;
}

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
