/* Lists: how a warp asks the engine for up to 32 ranges at once, if they are in RAM.
 *
 * A list never waits for a drive and cannot fail. The reply says which entries were served, and
 * the warp sends ordinary commands for the others. So lists need none of a command's bookkeeping.
 *
 *     warp                                      engine thread
 *     takes a ticket, waits for its channel
 *     writes the entries and the header  ---->  takes the header, and clears the entries
 *                                               packs the rows side by side in staging
 *     polls the reply                    <----  writes the reply
 *     copies from staging, passes the channel on
 *
 * Headers and entries are never 0, and the host clears them, so each word tells by itself that it
 * has arrived. That spares the warp a fence across PCIe.
 *
 * A warp that has waited too long abandons its list, and later ones skip that channel until the
 * reply has come. A late read harms nobody. A late write could overtake a newer one, so the warp
 * sets `cancelled` and then reads `started`, while the host does the opposite: at least one sees
 * the other, and either the host leaves the write undone or the warp goes on waiting for it. */
#ifndef HEADRACE_QUEUE_CHANNELS_H
#define HEADRACE_QUEUE_CHANNELS_H

#include "headrace/impl/queue/nvme.h"

enum {
    HR_LIST_ENTRIES = 32,
    HR_LIST_UNIT = 16, /* Each entry's place in staging starts at a multiple of this. */
    HR_LIST_PAYLOAD = 16 << 10,
    HR_LIST_BYTES = HR_LIST_PAYLOAD + 128, /* so that a whole payload fits at any alignment */
    HR_HEADERS_PER_LINE = 16,
    HR_MAX_CHANNELS = 1024
};

/* A header's fields, from the lowest: entries, whether it writes, the units from one entry's place
 * to the next, and the store's index. */
enum {
    HR_HEADER_COUNT_MASK = 0x3F,
    HR_HEADER_WRITES = 1 << 6,
    HR_HEADER_STRIDE_SHIFT = 7,
    HR_HEADER_STRIDE_MASK = 0x7FF,
    HR_HEADER_STORE_SHIFT = 18
};

/* An entry's: bytes, how far into its place they start, and their offset in the store. */
enum {
    HR_ENTRY_BYTES_MASK = 0x7FFF,
    HR_ENTRY_SKEW_SHIFT = 15,
    HR_ENTRY_OFFSET_SHIFT = 19
};
#define HR_LIST_REACH (1ULL << (64 - HR_ENTRY_OFFSET_SHIFT))

/* A channel numbers its lists from 1. */
#define HR_LIST_NUMBER_MASK 0x7FFFFFFFU

typedef struct HR_ALIGNED(64) hr_channel {
    uint64_t entries[HR_LIST_ENTRIES];
    uint64_t reply;     /* the list's number in the high word, and a bit for each entry served */
    uint32_t started;   /* the number of the last list of writes that the host began */
    uint32_t cancelled; /* and of the last that the device gave up */
} hr_channel;

/* Device memory. */
typedef struct HR_ALIGNED(128) hr_channel_turns {
    uint32_t next_ticket;
    uint32_t HR_ALIGNED(128) answered; /* a ticket whose reply has just come */
    /* How many warps have asked to read resident files, and how many have done so. */
    uint32_t HR_ALIGNED(128) readers_asked;
    uint32_t HR_ALIGNED(128) readers_done;
    /* In the low word, the first ticket of the lap whose turn it is. In the high word, the number
     * of the channel's last list, and a top bit that is set if that was abandoned. */
    uint64_t HR_ALIGNED(128) turns[HR_MAX_CHANNELS];
} hr_channel_turns;

/* All but `turns` is pinned host memory. */
typedef struct hr_channels {
    uint32_t *headers;
    hr_channel *channels;
    char *staging;
    hr_channel_turns *turns;
    uint32_t count; /* a power of two, at least HR_HEADERS_PER_LINE; or 0 */
} hr_channels;

#endif
