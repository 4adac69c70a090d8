/* Headrace's host API: contexts, stores, errors and statistics.
 *
 * A call that returns int returns 0, or a negative errno with its cause in hr_last_error(). Every
 * call may be made from any thread, and none changes the caller's current CUDA device. A `stream`
 * is a cudaStream_t; NULL is the default stream, and a CPU context ignores it. A context does not
 * survive fork(): in the child, calls on it give -ECHILD. */
#ifndef HEADRACE_HEADRACE_H
#define HEADRACE_HEADRACE_H

#include "types.h"

#define HR_VERSION "0.1.0"
#define HR_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hr_context hr_context;
typedef struct hr_store hr_store;

/* ---- Errors and text ------------------------------------------------------------------------ */

/* The version of the library that is running. */
HR_API const char *hr_version(void);

/* Why the calling thread's last failed call failed. Valid until its next failed call. */
HR_API const char *hr_last_error(void);

/* For code built on Headrace: sets this thread's hr_last_error() and returns `status`. The
 * arguments may include hr_last_error() itself, to add context to it. */
HR_API int hr_set_error(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Reads a size such as "4096", "64KiB", "1.5GiB" or "2GB". K, M, G and T alone are binary. */
HR_API int hr_parse_size(const char *text, uint64_t *bytes);

/* Reads "auto", "cpu", "cuda" or "cuda:N" into a value for hr_options.device. */
HR_API int hr_parse_device(const char *text, int *device);

/* ---- Contexts ------------------------------------------------------------------------------- */

enum {
    HR_DEVICE_AUTO = -2, /* the caller's current GPU, or the CPU where there is none */
    HR_DEVICE_CPU = -1   /* device calls run on CPU threads; 0 and up name a CUDA device */
};

typedef enum hr_switch {
    HR_AUTO,
    HR_ON,
    HR_OFF
} hr_switch;

/* Start from HR_OPTIONS_INIT. A field left at 0 takes its default. Budgets are hard limits. */
typedef struct hr_options {
    uint32_t size;
    int32_t device;
    /* The cache's lines and their metadata. Default: what gpu_bytes leaves, if that is set;
     * otherwise 1 GiB or a quarter of the free GPU memory, or 256 MiB on the CPU. */
    uint64_t cache_bytes;
    /* All device memory: the cache, about 2 MiB of queue state, and from the first writable store
     * a workspace of up to 25 MiB for updates of rows. Default: what those need. */
    uint64_t gpu_bytes;
    /* All pinned host memory: rings, staging, the host tier, resident files and the buffers of
     * transfers. Default: half of the machine's or container's memory, of which rings and staging
     * take 98 MiB, or less with tiny queues. */
    uint64_t pinned_bytes;
    /* A second cache tier in pinned host memory. Default: none. */
    uint64_t host_cache_bytes;
    /* The most engine threads that run at once. Default: all cores but two, at most 16. A
     * container's CPU quota counts as its cores. */
    uint32_t engine_threads;
    /* The most threads that hr_launch() uses on the CPU. Default: one for each core. */
    uint32_t cpu_threads;
    uint32_t queue_count; /* 1 to 128. Default: 32 on a GPU, 4 on the CPU. */
    uint32_t queue_depth; /* a power of two from 2 to 4096. Default: 256. */
    uint32_t timeout_ms;  /* how long a submitted command may take. Default: 30,000. */
    uint32_t policy;      /* an hr_policy */
    uint32_t io_uring;    /* an hr_switch. HR_ON fails where HR_AUTO would use the thread pool. */
    uint32_t service;     /* an hr_switch: the kernel that lands data while others compute */
} hr_options;

#define HR_OPTIONS_INIT                                                                            \
    { sizeof(hr_options), HR_DEVICE_AUTO, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* Creates a context: a cache, its queues and the engine behind them. `options` may be NULL.
 * -EINVAL for a bad option, -ENODEV for a GPU that is not there, -ENOMEM. */
HR_API int hr_create(const hr_options *options, hr_context **context);

/* Closes the stores that are still open, as hr_close() does, and frees the context even if that
 * fails. No other call on the context may be running. NULL is ignored. */
HR_API int hr_destroy(hr_context *context);

/* Sets `found` to what hr_device_of() would give for a context on `device`, without the cost of
 * making one. -ENODEV as for hr_create(). */
HR_API int hr_device_find(int device, int *found);

/* HR_DEVICE_CPU, or the number of the context's GPU. */
HR_API int hr_device_of(const hr_context *context);

/* The device in words, with the reason if HR_DEVICE_AUTO fell back to the CPU. */
HR_API const char *hr_device_name(const hr_context *context);

/* Returns the first error that a device call has met since the last hr_check(), or else that of a
 * transfer which nobody waited for, and forgets it and every store's later ones. hr_last_error()
 * gives its store, offset and cause. Does not wait for running kernels. After hr_abort(), waits for
 * the transfers to end. */
HR_API int hr_check(hr_context *context);

/* The same for one store, whose errors it alone returns and forgets. It does not lift an abort. */
HR_API int hr_store_check(hr_store *store);

/* The same for the errors of no open store: those that hr_close() has left, those of groups, and
 * the use of a closed store's view. */
HR_API int hr_check_unowned(hr_context *context);

/* Waits for the stream's kernels, then returns hr_check(). */
HR_API int hr_sync(hr_context *context, void *stream);

/* Within a few milliseconds, ends every transfer, and every device call that is waiting, with
 * -ECANCELED. Later calls that need the store fail too, until the next hr_check(). Safe in a signal
 * handler. */
HR_API void hr_abort(hr_context *context);

/* Waits for earlier transfers, for the stream's earlier kernels, and for every request that those
 * left outstanding. */
HR_API int hr_drain(hr_context *context, void *stream);

/* Counters run from hr_create(), and are exact once kernels have ended. Each call that touches a
 * line counts it once, as a hit, a miss or merged. */
typedef struct hr_stats {
    uint32_t size;
    uint32_t engine_threads; /* the budget in force */
    uint64_t hits;
    uint64_t misses;
    uint64_t merged;    /* joined a miss that was already under way */
    uint64_t host_hits; /* misses and prefetches that the host tier served */
    uint64_t evictions;
    uint64_t prefetches;         /* lines that a prefetch started to load */
    uint64_t prefetches_dropped; /* lines that a prefetch found no room for */
    uint64_t write_backs;
    uint64_t commands;
    uint64_t doorbells;
    uint64_t bytes_read;    /* from stores, resident ones included */
    uint64_t bytes_written; /* to stores */
    uint64_t errors;
    uint64_t timeouts;
    uint64_t service_completions;  /* completions that the service kernel reaped */
    uint64_t cache_line_bytes;     /* the cache's data, */
    uint64_t cache_metadata_bytes; /* and what keeps track of it */
    uint64_t gpu_bytes;            /* all device memory held */
    uint64_t pinned_bytes;         /* all pinned memory held */
    uint64_t ram_hits;   /* misses and prefetches that the RAM tier or a resident file served */
    uint64_t disk_bytes; /* what kernels have read from the stores themselves */
    uint64_t wait_nanoseconds; /* during which calls on rows were waiting for misses */
    uint64_t ram_bytes;        /* the rows kept in ordinary memory now, beside the page cache */
    uint64_t ram_loads;        /* the stores that are being read into RAM or replicated now */
} hr_stats;

/* Fills the first `size` bytes of `stats`; pass sizeof(hr_stats). Does not wait for kernels. */
HR_API int hr_get_stats(hr_context *context, hr_stats *stats, size_t size);

/* ---- Stores --------------------------------------------------------------------------------- */

enum {
    HR_READ = 1 << 0,
    HR_WRITE = 1 << 1,    /* implies HR_READ. -EBUSY if the range overlaps another writer's. */
    HR_CREATE = 1 << 2,   /* with HR_WRITE: a missing file is made, offset + length bytes long */
    HR_RESIDENT = 1 << 3, /* map a read-only file for the GPU, so that misses involve no CPU */
    HR_DIRECT = 1 << 4,   /* prefer O_DIRECT, even for a file that is in the page cache */
    HR_BUFFERED = 1 << 5  /* always go through the page cache */
};

typedef struct hr_store_options {
    uint32_t size;
    uint32_t line_bytes; /* 128 B to 1 MiB, and above 64 KiB a multiple of 16. Default: 4 KiB. */
    uint64_t offset;     /* the byte of the file at which the store starts */
    uint64_t length;     /* Default: to the end of the file. */
} hr_store_options;

#define HR_STORE_OPTIONS_INIT                                                                      \
    { sizeof(hr_store_options), 0, 0, 0 }

/* Opens a file, a block device, or a "vol:", "stripe:", "nbd://" or "sim:" name (docs/stores.md).
 * `options` may be NULL. Gives open(2)'s errors, -ERANGE if the file is shorter than the options
 * say, and -ENOMEM if a budget has no room for the store.
 *
 * An "nvme://" name (docs/nvme.md) also returns -ENODEV for a drive that is not bound, -EBUSY for
 * one that is open elsewhere, and -ENOTSUP for a format that cannot be used.
 *
 * Line sizes share the cache. So opening the first store of a line size, or one that outgrows that
 * size's share, and closing the last, waits for the device, writes back and empties the cache, and
 * divides it anew. Meanwhile no other thread may start device calls on the context, except through
 * hr_launch(). */
HR_API int hr_open(hr_context *context, const char *name, unsigned flags,
                   const hr_store_options *options, hr_store **store);

/* Waits for the device and for outstanding requests and transfers, flushes, and frees the store
 * even if the flush fails. To be able to retry, call hr_store_flush() first. NULL is ignored. */
HR_API int hr_close(hr_store *store);

/* The same, but it also takes the store's unchecked error, which hr_close() leaves for hr_check(),
 * and returns that unless closing has failed too. */
HR_API int hr_close_checked(hr_store *store);

HR_API hr_view hr_view_of(const hr_store *store);
HR_API uint64_t hr_store_size(const hr_store *store);

/* How a store's bytes reach the device. */
typedef enum hr_path {
    HR_PATH_DIRECT,   /* the engine reads with O_DIRECT */
    HR_PATH_BUFFERED, /* the engine reads through the page cache */
    HR_PATH_RESIDENT, /* the device reads mapped memory */
    HR_PATH_STRIPED,
    HR_PATH_SIMULATED, /* a simulated drive, or a stripe or a volume that includes one */
    HR_PATH_NVME,      /* device threads drive an NVMe controller */
    HR_PATH_VOLUME,
    HR_PATH_NBD
} hr_path;

HR_API hr_path hr_store_path(const hr_store *store);

/* One line that says which path the store was opened with, and why. Valid until it is closed. */
HR_API const char *hr_store_explain(const hr_store *store);

/* Writes one line that says where the store's misses are served from now, and what would make them
 * fewer or faster. */
HR_API int hr_store_explain_misses(hr_store *store, char *text, size_t size);

/* As hr_get_stats(), but counts only the store's own accesses since it was opened, without its
 * transfers. `cache_line_bytes` is the share of its line size. `commands`, `doorbells`,
 * `service_completions` and the other sizes are the whole context's. */
HR_API int hr_store_get_stats(hr_store *store, hr_stats *stats, size_t size);

/* After the stream's earlier kernels and earlier transfers to the store, makes every completed
 * write durable, and waits for that. Lines that could not be written stay dirty, so the call can be
 * repeated. -ESTALE if another program has replaced or deleted a file that the store wrote. */
HR_API int hr_store_flush(hr_store *store, void *stream);

/* Flushes every writable store of the process, and returns the first failure. It waits up to
 * `timeout_ms` for the default stream, and for no other. exit() does this too, and ends with status
 * 1 and a message if it fails. Call it before _exit() or exec(), but not in a signal handler. */
HR_API int hr_flush_all(void);

/* After the stream's earlier kernels, drops the store's cached lines, so that later reads see what
 * others have written to the file. A writable store is flushed first. -EBUSY if a line is in use.
 * -ESTALE if the file has been replaced or deleted: the store keeps the old one, so open it again.
 * A resident store is mapped afresh, which waits for the device as dividing the cache does. */
HR_API int hr_store_invalidate(hr_store *store, void *stream);

/* Changes the length of a writable store that ends where its file ends. New bytes are zeros. Waits
 * for the device; no other thread may be using the store. */
HR_API int hr_store_resize(hr_store *store, uint64_t bytes);

/* ---- Memory and groups ---------------------------------------------------------------------- */

typedef enum hr_memory {
    HR_MEMORY_DEVICE, /* GPU memory, or ordinary memory in a CPU context */
    HR_MEMORY_PINNED  /* host memory that the device can address too */
} hr_memory;

/* Zeroed memory for the caller's own kernels, aligned to 256 B and outside the budgets. These three
 * calls let one program serve both devices; cudaMalloc() and its kin do just as well. */
HR_API int hr_alloc(hr_context *context, hr_memory kind, size_t bytes, void **memory);
HR_API void hr_free(hr_context *context, void *memory);

/* Copies between any two of device and host memory, after the stream's earlier work, and waits. */
HR_API int hr_memcpy(hr_context *context, void *to, const void *from, size_t bytes, void *stream);

/* A completion group with room for `capacity` requests that have joined and not been collected.
 * With a capacity of 0 it only counts: any number may join, and there is no hr_group_wait_any().
 * Free it with hr_free(), after hr_drain(). */
HR_API int hr_group_create(hr_context *context, uint32_t capacity, hr_group **group);

#ifdef __cplusplus
}
#endif

#endif
