/* Operations on members that a thread starts together and waits for, though never for ever.
 *
 * An operation that is given up on may still use its buffer. So an I/O batch owns the memory of its
 * calls, and lives until the last of them has ended. */
#ifndef HEADRACE_BACKEND_VOLUME_IO_BATCH_H
#define HEADRACE_BACKEND_VOLUME_IO_BATCH_H

#include "backend/volume/drives.h"

typedef struct hr_call {
    hr_io io;
    hr_link *link;
    struct hr_io_batch *batch;
    atomic_int status; /* after the run, 0 or a negative errno; -ETIMEDOUT if it was given up on */
    uint32_t line;
    bool is_change; /* It is counted in its link's `changing`. */
    struct hr_call *next;
} hr_call;

typedef struct hr_io_batch {
    hr_drives *pool;
    uint8_t *memory; /* aligned to a block */
    size_t bytes;
    hr_call *calls;
    uint32_t count;
    uint32_t room;
    bool overflowed;
    atomic_uint users;
    atomic_uint ended[HR_MAX_POOL_MEMBERS + 2]; /* for each link that it calls */
} hr_io_batch;

/* What one thread needs to reach the members. */
struct hr_io_channel {
    hr_drives *pool;
    hr_executor *executor;
    hr_io_batch *frame; /* holds a stripe */
    hr_io_batch *side;  /* for everything else */
};

typedef enum hr_patience {
    HR_HASTY, /* for reads that have another way to their data */
    HR_PATIENT,
    /* For the lease: patient until a quorum has answered. Its calls pass a closed fence and a full
     * window, and their failures count against no member. */
    HR_QUORATE
} hr_patience;

int hr_io_channel_open(hr_drives *pool, hr_io_channel *channel);
void hr_io_channel_close(hr_io_channel *channel);

/* Returns true once no closed channel has operations left. */
bool hr_io_channel_reap_parked(hr_drives *pool);

/* Makes *batch one with no calls and at least `bytes` of memory. It may be NULL at first. The
 * memory keeps its content if it was large enough and no call was given up on. */
int hr_io_batch_renew(hr_drives *pool, hr_io_batch **batch, size_t bytes);
void hr_io_batch_release(hr_io_batch *batch);

/* Reads or writes `count` blocks. A call that continues the last one may be merged with it. */
void hr_io_batch_add(hr_io_batch *batch, hr_io_kind kind, hr_link *link, uint64_t block,
                     uint64_t count, void *buffer);
void hr_io_batch_add_flush(hr_io_batch *batch, hr_link *link);

/* Fails only for lack of memory or if the lease is lost, and any of its calls may then have been
 * made. A member whose write or flush fails for another reason is out from then on. Writes wait
 * while the lease has lapsed. */
int hr_io_batch_run(hr_io_channel *channel, hr_io_batch *batch, hr_patience patience);

/* The first failure among the calls to a link. */
int hr_io_batch_status(const hr_io_batch *batch, const hr_link *link);

/* Flushes every member that is not out, and `extra` if there is one. */
int hr_flush_members(hr_io_channel *channel, hr_link *extra);

static inline int hr_call_status(const hr_call *call) {
    return atomic_load_explicit(&call->status, memory_order_acquire);
}

#endif
