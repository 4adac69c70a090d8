/* The way to one member: its back end, its names, and how it has been behaving. */
#ifndef HEADRACE_BACKEND_VOLUME_LINK_H
#define HEADRACE_BACKEND_VOLUME_LINK_H

#include <errno.h>
#include <stdatomic.h>

#include "backend/fence.h"
#include "backend/volume/format.h"

typedef struct hr_drives hr_drives;

/* Lasts until its pool closes, even if it is replaced, so reads need no lock to use it. */
typedef struct hr_link {
    hr_fence fence;          /* first, so that it leads back to the link */
    hr_backend *backend;     /* NULL if it is not in use */
    uint64_t bit;            /* in the pool's masks of members; 0 while it has no slot */
    atomic_int failure;      /* Once this is set, nothing more is sent to it. */
    atomic_uint answered_at; /* the watch's tick at its last answer to a direct read */
    atomic_uint strikes;     /* reads that have failed in a row */
    atomic_int read_error;   /* the last one's */
    atomic_uint late;        /* operations that were given up on, and have not ended */
    atomic_bool stuck;       /* It let the whole time-out pass, and has said nothing since. */
    _Atomic uint64_t shunned_at;

    /* The blocks of the journals behind its pieces, and the length of one. All 0 without any. */
    _Atomic uint64_t journals_start;
    _Atomic uint64_t journals_end;
    _Atomic uint64_t journal_span;

    /* Journal records that have not been replayed. Reads see their blocks in place of the member's.
     */
    struct hr_overlay_entry {
        uint64_t block;
        const uint8_t *data;
    } * overlay; /* in ascending order */
    uint32_t overlay_count;
    struct hr_overlay_part {
        struct hr_overlay_part *next;
        uint8_t data[];
    } * overlay_parts;

    char *name;       /* as the pool file has it */
    char *full;       /* as it is opened */
    char *shown;      /* the only name that may appear in any text */
    bool is_local;    /* a file that no other host has, so that its locks show every writer */
    bool is_given_up; /* as the pool file has it */
    /* For a drive or a file that other hosts may write: the same, past this host's page cache. */
    struct hr_link *uncached;
    hr_member_state state; /* when the pool was opened */
    char reason[HR_POOL_TEXT_BYTES];
    uint32_t next_slot; /* for its next label */
    struct hr_link *next;

    atomic_uint in_flight; /* I/O batches' calls */
    atomic_uint answers;
    /* Of writes and flushes, but for the lease's: those in flight, and when one last ended without
     * an answer from the member, or 0. */
    atomic_uint changing;
    _Atomic uint64_t unanswered_at;
    _Atomic uint64_t read_errors;
    _Atomic uint64_t bad_blocks;
    _Atomic uint64_t repaired_blocks;
} hr_link;

/* A link that is not open yet, or NULL with hr_last_error() set. The pool owns it. */
hr_link *hr_link_new(hr_drives *pool, const char *name);

/* On failure the link is HR_MEMBER_MISSING, with the cause in `reason` and hr_last_error(). Unless
 * it `shares`, a writer fails if the store has another on this host. */
int hr_link_open(hr_drives *pool, hr_link *link, bool shares);

/* Opens links, the remote ones side by side. Each that fails has its status in `failure`. */
void hr_link_open_all(hr_drives *pool, hr_link *const *links, uint32_t count);

/* The way by which to see other hosts' writes to a member. */
static inline hr_link *hr_link_uncached(hr_link *link) {
    return link->uncached ? link->uncached : link;
}

static inline uint64_t hr_link_blocks(const hr_link *link) {
    return link->backend->bytes / HR_BLOCK_BYTES;
}

/* Tells the link where the label's journals end on it. */
void hr_link_place_journals(hr_link *link, const hr_label *label, uint64_t end);

static inline uint64_t hr_link_journals_end(const hr_link *link) {
    return atomic_load_explicit(&link->journals_end, memory_order_relaxed);
}

/* Where a journal's lease starts. Any thread may ask. */
uint64_t hr_lease_block(const hr_link *link, uint32_t journal);

/* The slot's record follows its mark. */
uint64_t hr_mark_block(const hr_label *label, const hr_link *link, uint32_t journal, uint64_t slot);

/* Whether a block lies before the journals behind the pieces, if there are any. */
static inline bool hr_is_before_journals(const hr_link *link, uint64_t block) {
    uint64_t start = atomic_load_explicit(&link->journals_start, memory_order_relaxed);
    return !start || block < start;
}

void hr_link_drop_overlay(hr_link *link);

/* Drops what this host has cached of a member that other hosts may have written. */
void hr_link_drop_cache(const hr_link *link);

/* Takes a link out of use, and closes it unless the pool's threads may have seen it. Returns
 * `status`, and sets hr_last_error(). */
int hr_link_reject(hr_drives *pool, hr_link *link, hr_member_state state, int status,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));

/* A write or a flush has failed: the member is out until the pool is next opened. */
void hr_link_fail(hr_drives *pool, hr_link *link, int status);

/* The `failure` of a member that works, but that the label calls absent. It is out until a writer
 * that has the pool to itself takes it back. */
#define HR_HELD_BACK (-EINPROGRESS)

static inline bool hr_link_is_held_back(const hr_link *link) {
    return atomic_load_explicit(&link->failure, memory_order_relaxed) == HR_HELD_BACK;
}

/* Counts off a write or a flush that has ended. */
void hr_link_finish_change(hr_link *link, int status);

/* Whether a write is in flight to it, or has gone unanswered within that many nanoseconds. */
bool hr_link_is_unsettled(const hr_link *link, uint64_t time);

/* Reads go round the member for a while, where they can. */
void hr_link_shun(hr_drives *pool, hr_link *link);

/* Counts a read that has ended, and lays the overlay over one that succeeded. */
void hr_link_finish_read(hr_drives *pool, hr_link *link, const hr_io *io, int status);

/* Why the link is not in use, or has been failing; "" if all is well. */
void hr_link_explain(const hr_drives *pool, const hr_link *link, char *text, size_t size);

void hr_link_close(hr_link *link);
void hr_link_free(hr_link *link);

#endif
