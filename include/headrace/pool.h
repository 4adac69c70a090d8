/* Pools of drives, and the striped, mirrored and erasure-coded volumes carved from them
 * (docs/volumes.md). A volume is read and written as the store "vol:POOL#NAME", and a range of
 * its bytes as "vol:POOL#NAME@OFFSET+BYTES". Writers of different ranges work side by side.
 *
 * Errors are as in headrace.h. Every call returns -ENOTSUP where ISA-L is not installed. Any thread
 * may make any call on an open pool, while its volumes are in use. A pool does not survive fork():
 * in the child, calls on it give -ECHILD. */
#ifndef HEADRACE_POOL_H
#define HEADRACE_POOL_H

#include "headrace.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hr_pool hr_pool;

enum {
    HR_POOL_FORCE = 1 << 16, /* a flag beside hr_open()'s; each call says what it overrides */
    HR_POOL_NAME_BYTES = 64, /* of a volume, a domain or a layout, with the final NUL */
    HR_POOL_TEXT_BYTES = 512
};

/* ---- Pools ---------------------------------------------------------------------------------- */

/* Labels the members, which are store names, and lists them in the new file `path`. `domains`, or
 * any entry of it, may be NULL: such a member is a failure domain of its own. -EEXIST if `path`
 * exists, and -ENOTEMPTY if a member holds data, unless `flags` has HR_POOL_FORCE. */
HR_API int hr_pool_create(const char *path, const char *const *members, const char *const *domains,
                          uint32_t count, unsigned flags);

/* Writes a lost pool file anew from members in any order. Does not change them. */
HR_API int hr_pool_import(const char *path, const char *const *members, uint32_t count);

/* Start from HR_POOL_OPTIONS_INIT. A field left at 0 takes its default. */
typedef struct hr_pool_options {
    uint32_t size;
    uint32_t timeout_ms;           /* how long a member may stay silent. Default: 10,000. */
    uint64_t checksum_cache_bytes; /* Default: 64 MiB, which covers 48 GiB of ec:8+2. */
    uint64_t write_buffer_bytes;   /* at least 4 MiB. Default: 64 MiB. */
    /* Names or numbers of missing members that have no newer data than the others, and then NULL.
     * They stop counting towards the quorum. A writer makes that last until they return. */
    const char *const *give_up;
    /* A writer sets these two for the pool, and so for all later writers, when it is the only one.
     * The leases' term, from 300 to 3,600,000, is how long they wait for one that has died. A new
     * pool has 20,000. The writers that it takes at once can only be raised, to at most 64. */
    uint32_t lease_ms;
    uint32_t max_writers;
    /* Where the opening, or a call on this handle, says that it waits for other writers, it calls
     * this a few times a second. `cause` names one, and a result other than 0 stops the call with
     * -ECANCELED. Without it, the call returns -EBUSY instead. */
    int (*waiting)(void *argument, const char *cause);
    void *argument;
    uint32_t io_uring; /* an hr_switch, as in hr_options. HR_OFF also holds for a shared writer. */
} hr_pool_options;

#define HR_POOL_OPTIONS_INIT                                                                       \
    { sizeof(hr_pool_options), 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* `flags` has HR_READ or HR_WRITE, and may have HR_DIRECT or HR_BUFFERED for the members. Opening
 * for writing takes one of the pool's journals under a lease, recovers from crashes, and upgrades
 * an older format. It waits for other writers if they have every journal, if one is changing the
 * members, or if the options change the pool. HR_POOL_FORCE gives up a last commit whose mark no
 * member can read, and takes a pool of format 1 over from another host. -EIO for a writer without a
 * quorum, and -EPROTONOSUPPORT for a newer format.
 *
 * While a pool is open for writing, the process's later opens of it, and of its volumes, share
 * that writer and its options. `options` may be NULL. */
HR_API int hr_pool_open(const char *path, unsigned flags, const hr_pool_options *options,
                        hr_pool **pool);

/* Frees the handle even if it fails. Volumes that are open as stores stay so. NULL is ignored.
 * Within a term of a write that a member never answered, a writer leaves its lease to expire. */
HR_API int hr_pool_close(hr_pool *pool);

/* ---- Status --------------------------------------------------------------------------------- */

typedef enum hr_health {
    HR_HEALTHY,
    HR_DEGRADED,   /* redundancy is reduced, and nothing is lost */
    HR_UNAVAILABLE /* more is missing than the layout can make up for, or there is no quorum */
} hr_health;

typedef enum hr_member_state {
    HR_MEMBER_ONLINE,
    HR_MEMBER_BEHIND,  /* it missed writes, or is new: hr_pool_rebuild() brings it up to date */
    HR_MEMBER_MISSING, /* it could not be opened or read */
    HR_MEMBER_FAILED,  /* a write to it has failed since the pool was opened */
    HR_MEMBER_STALE,   /* it is an old copy of the member */
    HR_MEMBER_FOREIGN  /* it is blank, or belongs to another pool or to a copy of this one */
} hr_member_state;

typedef struct hr_pool_status {
    uint32_t size;
    uint32_t health; /* an hr_health */
    uint32_t format;
    uint32_t member_count;
    uint32_t volume_count;
    uint32_t writable;
    uint64_t epoch;
    uint64_t bytes;      /* the members' room for volumes, before redundancy */
    uint64_t free_bytes; /* of that, on the members that are present */
    char id[HR_POOL_NAME_BYTES];
    uint32_t lease_ms;
    uint32_t has_quorum; /* Without one, no volume is served. */
    uint32_t max_writers;
    uint32_t holder_count;
} hr_pool_status;

typedef struct hr_member_status {
    uint32_t size;
    uint32_t state; /* an hr_member_state */
    uint64_t bytes;
    uint64_t used_bytes;
    uint64_t behind_bytes; /* of the used bytes, those in extents that await a rebuild */
    uint64_t read_errors;  /* These three count from when the pool was opened. */
    uint64_t bad_blocks;   /* unreadable, or at odds with their checksums */
    uint64_t repaired_blocks;
    char domain[HR_POOL_NAME_BYTES];
    char name[HR_POOL_TEXT_BYTES];   /* without a URI's credentials */
    char reason[HR_POOL_TEXT_BYTES]; /* why it is not in use, or "" */
    uint32_t has_end_labels;         /* 0 in format 1, or if a volume from then is in the way */
    uint32_t is_given_up;
} hr_member_status;

typedef struct hr_volume_status {
    uint32_t size;
    uint32_t health; /* an hr_health */
    uint64_t bytes;
    uint64_t used_bytes;  /* on the members, redundancy and checksums included */
    uint32_t redundancy;  /* the losses that the layout survives, */
    int32_t spare_losses; /* and how many more it can take now; below 0 if it is unavailable */
    char name[HR_POOL_NAME_BYTES];
    char layout[HR_POOL_NAME_BYTES];
    uint64_t stripe_bytes; /* Ranges are written fastest if they meet at multiples of this. */
} hr_volume_status;

/* One range that a writer holds, or a writer that holds none. */
typedef struct hr_holder_status {
    uint32_t size;
    uint32_t journal; /* the same for all of one writer's ranges */
    uint32_t process; /* 0, with no host, if another has begun to take its place */
    uint32_t has_whole_pool;
    uint32_t seems_dead; /* By this host's clock, it has not renewed its lease for a term. */
    uint32_t reserved;
    uint64_t offset;
    uint64_t bytes;
    char host[HR_POOL_NAME_BYTES];
    char volume[HR_POOL_NAME_BYTES]; /* or "" */
} hr_holder_status;

/* Each fills the first `size` bytes of `status`. `index` counts from 0; -ERANGE past the last. A
 * reader sees the pool as it was opened. For a writer, the first takes in what others have changed.
 */
HR_API int hr_pool_get_status(hr_pool *pool, hr_pool_status *status, size_t size);
HR_API int hr_pool_get_member(hr_pool *pool, uint32_t index, hr_member_status *status, size_t size);
HR_API int hr_pool_get_volume(hr_pool *pool, uint32_t index, hr_volume_status *status, size_t size);
HR_API int hr_pool_get_holder(hr_pool *pool, uint32_t index, hr_holder_status *status, size_t size);

/* The size of the largest volume of that layout for which there is room. */
HR_API int hr_pool_room(hr_pool *pool, const char *layout, uint64_t *bytes);

/* ---- Volumes -------------------------------------------------------------------------------- */

/* From here on, calls give -EROFS on a pool that was opened without HR_WRITE. */

/* `layout` is "stripe", "mirror:N" or "ec:K+M". The volume reads as zeros. -EEXIST, -ENOSPC. */
HR_API int hr_volume_create(hr_pool *pool, const char *name, uint64_t bytes, const char *layout);

/* `bytes` is the new size. A store that has the volume open keeps the old size. */
HR_API int hr_volume_grow(hr_pool *pool, const char *name, uint64_t bytes);

/* -EBUSY if this process has it open, or another is writing to it. */
HR_API int hr_volume_delete(hr_pool *pool, const char *name);

/* ---- Upkeep --------------------------------------------------------------------------------- */

/* In a process, these calls and hr_volume_delete() run one at a time: a second returns -EBUSY. A
 * scrub or a rebuild holds one volume after another, and waits for the writers of those that are
 * left. Adding, replacing or taking back a member waits until the pool has no other writer. */

/* Replays the journal of every writer that has died, which takes up to a term to find out. */
HR_API int hr_pool_recover(hr_pool *pool);

/* The pace and the outcome of a long call. Start from HR_UPKEEP_INIT, or pass NULL. */
typedef struct hr_upkeep {
    uint32_t size;
    uint32_t reserved;
    uint64_t bytes_per_second; /* of `bytes`; 0 for no limit */
    /* Called often, on the caller's thread. A result other than 0 stops the call with -ECANCELED.
     * Only the ratio of `done` to `total` has a meaning. */
    int (*progress)(void *argument, uint64_t done, uint64_t total);
    void *argument;
    /* Results */
    uint64_t bytes; /* checked by a scrub, or written by a rebuild */
    uint64_t bad_blocks;
    uint64_t repaired_blocks;
    uint64_t lost_blocks; /* that could not be reconstructed. If there are any, the call fails. */
} hr_upkeep;

#define HR_UPKEEP_INIT                                                                             \
    { sizeof(hr_upkeep), 0, 0, 0, 0, 0, 0, 0, 0 }

/* Adds room for new and growing volumes. `domain` and `flags` are as for hr_pool_create(). */
HR_API int hr_pool_add(hr_pool *pool, const char *member, const char *domain, unsigned flags);

/* Puts `member` in the place of `old`, which is a member's name, or its number from 1, and then
 * rebuilds it. With no `domain`, it takes the old member's. If it is stopped, hr_pool_rebuild()
 * goes on. A working member is copied first if a volume would have no redundancy without it. */
HR_API int hr_pool_replace(hr_pool *pool, const char *old, const char *member, const char *domain,
                           unsigned flags, hr_upkeep *upkeep);

/* Brings the members that are behind up to date, from where the last rebuild stopped. */
HR_API int hr_pool_rebuild(hr_pool *pool, hr_upkeep *upkeep);

/* Checks every written block, and repairs the bad ones. Where the process has no writer for the
 * pool, it only counts them. */
HR_API int hr_pool_scrub(hr_pool *pool, hr_upkeep *upkeep);

#ifdef __cplusplus
}
#endif

#endif
