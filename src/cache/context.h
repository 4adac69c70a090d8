/* The host's side of the cache. Kernels run the cache themselves (impl/cache/), so the host lays it
 * out, changes it only while no kernel runs, and keeps the time:
 *
 *     layout.c       the control block in device memory; rings, lists and staging in pinned memory
 *     partitions.c   one table of lines for each line size, sized by quotas.c; and workspace.c
 *     ram.c, resident.c   what serves a store's misses before its provider does
 *     maintenance.c  kernels that drain, write back and invalidate
 *     service.c      a kernel that reaps while others compute
 *     watchdog.c     the clock for deadlines
 *     failures.c, messages.c, counters.c   what kernels report
 *
 * This header has all that the host knows of a context and its stores.
 *
 * A device call makes progress because each of its waits depends only on the rows above it:
 *
 *     a thread waits for                      which comes when
 *     a set's or ring's lock, a doorbell,     a running thread has taken a few more steps
 *       another's report of a failure
 *     a completion                            the controller posts it, or the command times out
 *     room in a ring                          any of its completions is reaped
 *     a slot, a drive's block lock,           a command completes
 *       a fill or a write-back
 *     the reply to a list of rows             the engine has copied from RAM, or the warp gives up
 *     a list's channel                        the running warp before it has its reply
 *     a waiter's record                       any line with waiters completes
 *     a free line                             a fill or write-back completes, or a pin is released
 *     a request record, a ticket, a group     a request's parts complete
 *     the workspace of updates                a running kernel ends its turn
 *
 * A call that copies never waits for a free line while it pins another, and a warp's lanes count
 * as one holder. */
#ifndef HEADRACE_CACHE_CONTEXT_H
#define HEADRACE_CACHE_CONTEXT_H

#include <pthread.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "backend/file/file_set.h"
#include "base/error.h"
#include "base/options.h"
#include "cache/kernels.h"
#include "cache/service.h"
#include "cache/workspace.h"
#include "device/device.h"
#include "headrace/impl/state.h"
#include "queue/engine/engine.h"

enum {
    HR_MAX_LINE_SIZES = 64,
    HR_SMALLEST_LINE = 128,
    HR_LARGEST_LINE = HR_ENGINE_LARGEST_COMMAND,
    HR_MAINTENANCE_WORDS = 32
};

/* A line is one command, of blocks that divide it. */
static inline bool hr_line_size_is_valid(uint32_t bytes) {
    return bytes >= HR_SMALLEST_LINE && bytes <= HR_LARGEST_LINE &&
           (bytes <= HR_NVME_MAX_BLOCKS || bytes % (1 << HR_ENGINE_BLOCK_SHIFT) == 0);
}

/* The lines of one size. */
typedef struct hr_partition {
    uint32_t line_bytes;
    hr_table cache;
    hr_table host_cache;
    uint32_t *ghosts;
    uint32_t ghost_count;
    uint64_t store_lines; /* that its stores had when the cache was divided */
} hr_partition;

/* A failure that has been put into words, and awaits a check. */
typedef struct hr_kept_failure {
    int status;    /* 0 if there is none */
    uint64_t rank; /* lower for one that came earlier */
    char message[HR_MESSAGE_BYTES];
} hr_kept_failure;

struct hr_store {
    hr_context *context;
    char *name;
    unsigned flags;                       /* as for hr_open() */
    hr_store_state state;                 /* the host's copy */
    uint64_t earlier_counts[HR_COUNTERS]; /* of the stores that had its index before */
    hr_ram_counts retired;                /* of its earlier RAM tiers */
    const hr_provider *provider;
    hr_namespace space;
    hr_file_set files;
    void *header_owner; /* NULL, or what holds `files.header` and is freed with the store */
    void (*free_header_owner)(void *owner);
    LIST_ENTRY(hr_store) among_writers; /* of the process */
    /* For the whole of a resize, and of taking, restoring or deleting a snapshot. It is locked
     * before the context's `changing`. */
    pthread_mutex_t snapshotting;
    atomic_bool invalidated; /* since the last snapshot or restore, so others may have written */
    bool ends_with_file;
    /* Closed, but the controller still holds commands of it that timed out. It keeps its index,
     * its keys and its back end until they come back. */
    bool closed;
    hr_path path;
    char explanation[2 * HR_EXPLANATION_BYTES];
    /* A resident store's pages, and its file as it was when they were mapped. */
    void *mapping;
    size_t mapping_bytes;
    struct stat mapped;
    bool truncated; /* since then */
    struct hr_store_transfers *transfers;
    LIST_HEAD(, hr_hold) holds; /* under the context's `changing` */
    hr_kept_failure failure;    /* under the context's `lock` */
};

/* Pinned words through which the host and the library's kernels talk. */
typedef struct hr_signals {
    hr_mailbox mailbox;
    uint32_t service_dismissed;
    uint32_t maintenance_errors[HR_MAINTENANCE_WORDS];
} hr_signals;

struct hr_context {
    pid_t process;
    bool ending;        /* hr_destroy() has begun */
    hr_options options; /* with the defaults filled in */
    hr_device device;

    void *control; /* device memory, which starts with the hr_state */
    size_t control_bytes;
    hr_state state; /* the host's copy */
    void *shared;   /* pinned memory: signals, rings and staging */
    size_t shared_bytes;
    hr_signals *signals;
    hr_rings rings;
    uint32_t maintenance_words; /* a bit for each of maintenance_errors that is in use; atomic */

    char *arena; /* device memory for both tiers' tables and the cache's lines */
    char *host_arena;
    hr_partition partitions[HR_MAX_LINE_SIZES];
    uint32_t partition_count;
    uint64_t line_bytes;
    uint64_t metadata_bytes;
    hr_workspace workspace; /* Its memory comes with the first writable store. */
    size_t workspace_bytes;
    uint32_t used_indexes;  /* how many have ever had a store; atomic */
    atomic_uint hold_count; /* of all its stores; it changes under `changing` */
    hr_ram_counts retired;  /* of the RAM tiers that have gone */
    uint64_t resident_bytes;
    uint64_t transfer_bytes; /* the transfers' pinned buffers */

    hr_initiator initiator; /* Its stores open and close under `changing`. */
    hr_service *service;
    struct hr_watchdog *watchdog;
    struct hr_transfers *transfers;
    struct hr_share_record *share_tables;

    /* Locks, in the order that they are taken. */
    pthread_mutex_t changing; /* for the whole of an open, close or resize */
    pthread_mutex_t updating; /* on the CPU, for the whole of an update of rows */
    pthread_mutex_t sharing;  /* for `share_tables`, and while one of them is searched */
    pthread_rwlock_t layout;  /* read to start kernels, written to divide the cache anew */
    pthread_mutex_t lock;     /* briefly, for `stores`, the byte counts and the failures */
    hr_store *stores[HR_MAX_STORES];
    hr_kept_failure failure; /* the first of the stores that have gone, and of the groups */
    bool has_failures;       /* Some failure may have been kept since the last hr_check(). */
    uint32_t collections;    /* of failures, for their ranks */
};

/* -EINVAL for NULL, and -ECHILD after fork(). `call` names the caller. */
int hr_context_usable(const hr_context *context, const char *call);

static inline hr_store_state *hr_store_on_device(const hr_store *store) {
    return &store->context->state.stores[store->state.index];
}

static inline uint32_t hr_used_indexes(const hr_context *context) {
    return hr_atomic_load32(&context->used_indexes, HR_RELAXED);
}

static inline bool hr_has_holds(const hr_context *context) {
    return atomic_load_explicit(&context->hold_count, memory_order_relaxed);
}

/* All the pinned memory that the context holds. Needs `changing` or `lock`. */
static inline uint64_t hr_pinned_bytes(const hr_context *context) {
    return context->shared_bytes + context->options.host_cache_bytes + context->resident_bytes +
           context->transfer_bytes;
}

/* initiator.c: call it once the cache and the service exist. */
void hr_initiator_init(hr_context *context);

/* launch.c: hr_launch(), for a caller that holds `layout` or `changing`. */
int hr_launch_locked(hr_context *context, const hr_kernel *kernel, hr_grid grid,
                     const void *arguments);

/* layout.c: allocates and lays out the control block and the shared memory. */
int hr_layout_create(hr_context *context);

/* partitions.c. All but the first need `changing`. */
int hr_partitions_create(hr_context *context);
int hr_partitions_add_workspace(hr_context *context);
/* Makes a partition for the line size of each open store and of `extra`, which is NULL, new, or has
 * grown. Does nothing if the partitions will do as they are, and nothing is lost if it fails. */
typedef int hr_cleaner(hr_store *store, void *stream); /* leaves none of its lines dirty */
int hr_partitions_divide(hr_context *context, const hr_store *extra, hr_cleaner *clean);
/* Gives the store keys for `bytes`, which no other store of its partition has. */
int hr_partitions_find_keys(const hr_store *store, uint64_t bytes, uint64_t *first_key);
/* Copies the store's state, with its partition's tables, to the device. */
int hr_store_publish(hr_store *store);

/* maintenance.c. The caller holds `layout` or `changing`. Each waits for its kernels. */
int hr_maintain(hr_context *context, const hr_store *store, hr_maintenance task, void *stream);
/* Waits for every kernel on the device, then for all requests. */
int hr_settle(hr_context *context);

/* failures.c: puts the mailbox's failures into words while their stores are known. Needs `lock`. */
void hr_failure_collect(hr_context *context);
/* Leaves the failure of a store that is about to go for hr_check(). Needs `lock`. */
void hr_failure_bequeath(const hr_store *store);
/* Keeps `status` and hr_last_error() for a check, as if a kernel had met them. Returns `status`. */
int hr_failure_keep(hr_store *store, int status);
/* These return a failure that was kept, and forget it. The second takes the earliest of any store,
 * and forgets them all. They need `lock`. */
int hr_failure_take_kept(hr_kept_failure *kept);
int hr_failure_take_first(hr_context *context);

/* messages.c: a kernel's report, in words. `store` is NULL if it has gone. */
void hr_failure_describe(const hr_failure *failure, const hr_store *store, char *text, size_t size);
/* The cause of an errno from a store, in words. */
const char *hr_failure_cause(int status);
/* Adds what the store itself last said of such a failure, if anything, to `text`. */
void hr_failure_add_detail(const hr_store *store, int status, char *text, size_t size);
/* Returns `status`, with a message that the store cannot do `action`, and why. */
int hr_store_failed(const hr_store *store, int status, const char *action);

/* ram.c. Each needs `changing`, with no kernel or transfer using the store. */
int hr_store_add_ram(hr_store *store);
void hr_store_serve_lists(const hr_store *store); /* once it has its index */
/* Returns false if a thread is stuck in the tier. It can be tried again. */
bool hr_store_remove_ram(hr_store *store);

/* resident.c */
int hr_resident_map(hr_store *store);
void hr_resident_unmap(hr_store *store);
/* -ESTALE, once for each change, if the file is no longer what was mapped. Needs `lock`. */
int hr_resident_check(hr_store *store);
/* -ESTALE from when that has found a truncation, which can leave zeros in the pages, until the file
 * is mapped afresh. Needs `lock`. */
int hr_resident_check_whole(const hr_store *store);
/* Maps the file afresh. Needs `changing`. */
int hr_resident_refresh(hr_store *store);

/* watchdog.c */
int hr_watchdog_start(hr_context *context);
void hr_watchdog_stop(hr_context *context);
/* Asks the back end of `only`, or of every store if that is NULL, to give up the commands that
 * will not end by themselves. */
void hr_watchdog_abort_commands(hr_context *context, const hr_store *only);

#endif
