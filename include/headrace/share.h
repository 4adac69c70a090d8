/* Shared buffers: a thread offers a buffer of its own as the holder of a byte range, and others
 * that ask for that range get a pointer into it. See docs/shared-buffers.md.
 *
 *     hr_shared row;
 *     if (hr_share_acquire(table, view, offset, bytes, HR_SHARE_READ, my_buffer, &row) == 0)
 *         use(row.data);
 *     status = hr_share_reclaim(&row);      // 0: my_buffer is mine again
 *
 * The device calls follow the rules of device.h: any thread, divergent code and partial warps, and
 * the first failure also reaches hr_check(). */
#ifndef HEADRACE_SHARE_H
#define HEADRACE_SHARE_H

#include "device.h"

/* Says which buffer holds which range. It lives in the device's memory, and serves all stores of
 * its context. Calls that do not go through the table see only the cache. */
typedef struct hr_share_table hr_share_table;

#ifndef __CUDACC_RTC__
#include "headrace.h"

#ifdef __cplusplus
extern "C" {
#endif

/* From the host: a table sized for `capacity` ranges held at once, from 1 to 2^26. No range may
 * cross a multiple of `unit_bytes` in its store, so choose the size of a row, a tile or a line.
 * Free it with hr_free(). -EINVAL, -ENOMEM. */
HR_API int hr_share_create(hr_context *context, uint32_t capacity, uint32_t unit_bytes,
                           hr_share_table **table);

#ifdef __cplusplus
}
#endif
#endif

typedef enum hr_share_access {
    HR_SHARE_READ,
    HR_SHARE_WRITE /* The bytes may be changed, with atomics too. The range counts as modified. */
} hr_share_access;

typedef enum hr_share_role {
    HR_SHARE_NOTHING, /* the call failed, or asked for no bytes */
    HR_SHARE_OWNER,   /* the caller's buffer holds the range for everyone, until it is reclaimed */
    HR_SHARE_GUEST,   /* another thread's does, and the caller's is untouched */
    HR_SHARE_COPY     /* the caller's buffer has a private copy, as the policy chose */
} hr_share_role;

/* One counted reference. Another thread or a later kernel may take it over, but it must be released
 * through one copy only. A zeroed one holds nothing. */
typedef struct hr_shared {
    void *data; /* the first byte that was asked for; NULL once released */
    hr_share_role role;
    /* The rest is private. */
    uint32_t generation;
    struct hr_share_entry *entry;
    struct hr_store_state *store;
    uint64_t offset;
    uint64_t thread;
} hr_shared;

/* Gets a reference to a range, and waits for its bytes. If a range that contains it is held, the
 * caller becomes a guest. Otherwise `buffer`, which is `bytes` of global memory, is filled through
 * the cache and becomes the holder. It never waits for another thread to release.
 *
 * After a failure nothing is held and `buffer` is free. Besides the errors of hr_read():
 *   -EBUSY   the range overlaps one that is held, and does not lie inside it
 *   -ENOSPC  the table has no room for the range
 *   -EINVAL  the range crosses a unit, or the table is another context's
 *   -EROFS   HR_SHARE_WRITE on a store opened without HR_WRITE */
HR_INLINE int hr_share_acquire(hr_share_table *table, hr_view view, uint64_t offset, uint64_t bytes,
                               hr_share_access access, void *buffer, hr_shared *shared);

/* Gives up the reference, if there is one. The last release of a modified range writes all of it to
 * the cache before anyone can load it afresh. If that fails, this gives the error and the buffer
 * stays the holder, changes and all; the next last release, or reclaim, tries again. */
HR_INLINE int hr_share_release(hr_shared *shared);

/* Releases, and in an owner waits until the guests have too and any changes are in the cache. An
 * owner's buffer is free only once this has given 0. -EDEADLK if guests remain after
 * hr_options.timeout_ms, or the error of the write. It can be repeated. */
HR_INLINE int hr_share_reclaim(hr_shared *shared);

typedef enum hr_share_state {
    HR_SHARE_INVALID,   /* not a reference to a holder: released, failed, or a private copy */
    HR_SHARE_EXCLUSIVE, /* unmodified, one reference */
    HR_SHARE_SHARED,    /* unmodified, several */
    HR_SHARE_MODIFIED,  /* modified, one reference */
    HR_SHARE_OWNED      /* modified, several: the holder answers for the range, not the cache */
} hr_share_state;

/* The state of the range a moment ago. */
HR_INLINE hr_share_state hr_share_state_of(const hr_shared *shared);

/* Define HR_CUSTOM_SHARE_POLICY before including this header, and this function after it. A reader
 * that would be a guest of an unmodified range asks it, and takes a private copy on false. Writers
 * and readers of modified ranges always share, so no answer can lose a write or hide one.
 * `references` counts those before the caller's. It must return, and may make no device call. */
#ifdef HR_CUSTOM_SHARE_POLICY
HR_INLINE bool hr_share_policy_shares(hr_view view, uint64_t offset, uint64_t bytes,
                                      uint32_t references);
#endif

#include "impl/calls/share.h"

#endif
