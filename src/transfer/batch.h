/* A batch of transfers, and the state that a context keeps of them all. */
#ifndef HEADRACE_TRANSFER_BATCH_H
#define HEADRACE_TRANSFER_BATCH_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "cache/context.h"
#include "headrace/transfer.h"
#include "transfer/transfers.h"

typedef enum hr_way {
    HR_WAY_STAGED,
    HR_WAY_CUFILE,
    HR_WAY_CALLS
} hr_way;

/* An extent, or as much of one as takes the same way. Never empty. */
typedef struct hr_part {
    hr_store *store;
    uint64_t offset;
    uint64_t bytes;
    char *buffer;
    char *registered; /* the start of the buffer that cuFile knows it by, or NULL */
    hr_location location;
    hr_way way;
} hr_part;

typedef enum hr_phase {
    HR_PHASE_TURN,  /* waits for writes that it overlaps */
    HR_PHASE_CLEAN, /* has dirty lines written back, where it will bypass the cache */
    HR_PHASE_MOVE,
    HR_PHASE_DROP, /* drops the lines that its writes have outdated */
    HR_PHASE_ENDED
} hr_phase;

typedef struct hr_batch {
    bool writes;
    size_t count;
    hr_part *parts; /* a write's are sorted by store and offset, and do not overlap */
    void *event;    /* the stream's work that comes first, or NULL */

    /* The progress thread's, until it has ended. */
    TAILQ_ENTRY(hr_batch) in_line;
    hr_phase phase;
    size_t next_part;
    uint64_t part_done;
    uint32_t chunks; /* under way */
    bool blocked;    /* by chunks that a back end holds, */
    uint32_t since;  /* since this tick */
    bool redo;       /* It must start over, */
    hr_way redo_way; /* this way. */
    int status;
    char *message;
    bool watched;       /* by bypass.c */
    bool cleaned_again; /* because the cache wrote to its lines the first time */

    /* Under the transfers' `watching`. */
    LIST_ENTRY(hr_batch) in_watch;
    bool crossed; /* The cache has written to a line that it bypasses. */

    /* Under the transfers' lock. */
    TAILQ_ENTRY(hr_batch) in_table;
    hr_transfer_ticket ticket;
    uint32_t holders; /* the in-flight table, and each thread that waits */
    bool ended;
    bool told;      /* Somebody has been given its failure, */
    bool collected; /* by waiting for it. Otherwise each store of a write has yet to report it. */
} hr_batch;

typedef TAILQ_HEAD(hr_batches, hr_batch) hr_batches;

struct hr_transfers {
    /* Read from planning a batch to handing it over, and written to change the next two. It comes
     * before the context's locks. */
    pthread_rwlock_t configuring;
    hr_transfer_options options;            /* as given */
    _Atomic(struct hr_pipeline *) pipeline; /* made under the context's `changing` */
    pthread_mutex_t registering;            /* for `buffers`, and each store's cuFile */
    struct hr_registration *buffers;

    pthread_mutex_t lock; /* after the context's locks */
    pthread_cond_t changed;
    hr_batches running; /* in the order of their tickets */
    hr_batches failed;
    uint32_t failed_count;
    hr_transfer_ticket newest;
    hr_transfer_ticket forgotten; /* the newest to have dropped out of `failed` */
    uint32_t held;                /* the sum of the stores' */

    pthread_mutex_t watching; /* for the next two, and last of all locks */
    LIST_HEAD(, hr_batch) watched;
    LIST_HEAD(, hr_chunk) held_writes;
    atomic_uint watch_count; /* of both */

    _Atomic uint64_t bytes_read; /* past the device's counters, as are the next two */
    _Atomic uint64_t bytes_written;
    _Atomic uint64_t timeouts;
};

/* ---- settings.c ---- */

/* Fills in what `given`, which may be NULL, leaves to the environment and the defaults. */
int hr_settings_resolve(const hr_context *context, const hr_transfer_options *given,
                        hr_transfer_options *settings);

/* ---- plan.c ---- */

/* Checks a call's arguments, and stores each extent's count if `counts` is not NULL. */
int hr_extents_check(const hr_context *context, const hr_extent *extents, size_t count,
                     unsigned flags, uint64_t *counts);

/* The bytes that a checked extent moves. */
uint64_t hr_extent_bytes(const hr_extent *extent);

/* Makes a batch of checked extents. */
int hr_batch_plan(const hr_transfer_options *settings, const hr_extent *extents, size_t count,
                  bool writes, hr_batch **batch);

bool hr_parts_overlap(const hr_part *left, const hr_part *right);

/* Whether a batch of writes has bytes in common with another, or with a part. */
bool hr_batch_overlaps(const hr_batch *batch, const hr_part *sorted, size_t count);

/* Keeps hr_last_error() as the batch's failure, unless it has one. */
void hr_batch_fail(hr_batch *batch, int status);

void hr_batch_free(hr_batch *batch);

/* ---- route.c ---- */

/* The way of the store's large transfers: of GPU memory, or of any other. */
int hr_route_choose(const hr_transfer_options *settings, hr_store *store, bool gpu_memory,
                    hr_way *way);

/* ---- in_flight.c ---- */

/* Gives the batch its ticket. */
hr_transfer_ticket hr_in_flight_enter(hr_transfers *transfers, hr_batch *batch);

/* From this call on, the batch, its stores and its buffers may be gone. */
void hr_in_flight_end(hr_transfers *transfers, hr_batch *batch);

/* Counts a chunk that the store's back end holds, with a `change` of 1, or has let go of, with -1.
 */
void hr_in_flight_hold(hr_store *store, bool writes, int change);

/* Under the lock. Those of the failed batches that `which` names no longer concern the store. */
void hr_in_flight_strike(hr_transfers *transfers, const hr_store *store, hr_settling which);

/* The calls that wait, for a ticket that may be anything. `deadline` may be HR_NO_DEADLINE. */
int hr_in_flight_await(hr_transfers *transfers, hr_transfer_ticket ticket, uint64_t deadline);

/* The same for a batch that the caller has held since before it was entered. */
int hr_in_flight_await_held(hr_transfers *transfers, hr_batch *batch);

/* ---- buffers.c ---- */

/* The start of the buffer that is registered with cuFile and has all of a part, or NULL. */
char *hr_buffers_find(const hr_part *part);

void hr_buffers_release(hr_context *context);

#endif
