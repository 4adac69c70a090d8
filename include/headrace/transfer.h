/* Transfers that the host starts, between a store and GPU or host memory (docs/transfers.md).
 *
 * Offsets, lengths and buffers need no alignment. A buffer is any GPU memory of the context's
 * device, or pinned, managed or ordinary host memory. Transfers are coherent with the cache: a read
 * sees every write that completed before it started, and later device calls see a write.
 *
 * A read that crosses the store's end, or starts past it, moves the bytes that exist and leaves the
 * rest of its buffer alone. A write that would cross it returns -ERANGE and moves nothing.
 *
 * Where a kernel writes the same bytes as a running transfer, either may win, and no other byte is
 * affected. exit() finishes the writes that have been started, so their buffers must last.
 *
 * Other errors: -EINVAL, -EROFS, -ETIMEDOUT, -ECANCELED after hr_abort(), -ENODATA if the file has
 * been truncated, and the store's own. The bytes that a failed transfer was to replace are then
 * unspecified, but nothing touches the buffer once the failure has been reported. */
#ifndef HEADRACE_TRANSFER_H
#define HEADRACE_TRANSFER_H

#include "headrace.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Blocking ------------------------------------------------------------------------------- */

/* After the stream's earlier work, reads and waits. `count`, if not NULL, gets the bytes read. */
HR_API int hr_store_read(hr_store *store, uint64_t offset, uint64_t bytes, void *to,
                         uint64_t *count, void *stream);

/* After the stream's earlier work, writes and waits. hr_store_flush() makes it durable. */
HR_API int hr_store_write(hr_store *store, uint64_t offset, uint64_t bytes, const void *from,
                          void *stream);

/* ---- Batches, with a ticket or on a stream -------------------------------------------------- */

/* One range of a store, and its buffer. A batch's extents may be of different stores of one
 * context, and move in any order. */
typedef struct hr_extent {
    hr_store *store;
    uint64_t offset;
    uint64_t bytes;
    void *buffer;
} hr_extent;

enum {
    HR_TRANSFER_READ = 1 << 0,  /* from the stores to the buffers */
    HR_TRANSFER_WRITE = 1 << 1, /* from the buffers to the stores */
    /* Start once the stream's earlier work has ended. Without it, `stream` is ignored. */
    HR_TRANSFER_AFTER_STREAM = 1 << 2
};

/* Names a batch. It owns nothing: wait for it any number of times, or never. 0 has succeeded. */
typedef uint64_t hr_transfer_ticket;

/* Starts a batch and returns. `extents` is copied, and `counts`, if not NULL, gets at once the
 * bytes that each extent will move. The buffers must stay valid until the ticket has ended. There
 * is no limit on the batches that are under way, and no order among them. */
HR_API int hr_transfer_start(hr_context *context, const hr_extent *extents, size_t count,
                             unsigned flags, uint64_t *counts, hr_transfer_ticket *ticket,
                             void *stream);

/* Waits for the batch and gives its first failure. -ESTALE if so many later batches failed that
 * its outcome is no longer known. A failure that nobody has been given reaches hr_check(). */
HR_API int hr_transfer_wait(hr_context *context, hr_transfer_ticket ticket);

/* The same, but -EINPROGRESS if it has not ended within `milliseconds`, which may be 0. */
HR_API int hr_transfer_test(hr_context *context, hr_transfer_ticket ticket, uint32_t milliseconds);

/* Enqueues a batch on the stream, after its earlier work and before its later. It neither waits
 * nor allocates, and can be captured in a CUDA graph. Buffers are GPU, managed or pinned memory.
 * What fails after the call reaches hr_check(). In a CPU context it runs to its end instead. */
HR_API int hr_transfer_enqueue(hr_context *context, const hr_extent *extents, size_t count,
                               unsigned flags, uint64_t *counts, void *stream);

/* ---- Buffers -------------------------------------------------------------------------------- */

/* Optional, for a buffer that is used often. Ordinary host memory becomes pinned, outside the
 * budgets, so that hr_transfer_enqueue() takes it. GPU memory is registered with cuFile where that
 * is in use. -EEXIST if it overlaps a registered buffer. */
HR_API int hr_buffer_register(hr_context *context, void *buffer, size_t bytes);

/* Before the buffer is freed, and with no transfer using it. hr_destroy() does it too. */
HR_API int hr_buffer_unregister(hr_context *context, void *buffer);

/* ---- Routes and settings -------------------------------------------------------------------- */

/* The way that a store's large transfers to and from GPU memory take. */
typedef enum hr_route {
    HR_ROUTE_STAGED,       /* host threads, through a pool of pinned buffers */
    HR_ROUTE_DEVICE_CALLS, /* a kernel */
    HR_ROUTE_CUFILE_DMA,
    HR_ROUTE_CUFILE_COMPATIBLE /* only with HR_ON for `cufile` below */
} hr_route;

/* Gives the route, if `route` is not NULL, and in `text` one line that says why, cut to `size`. */
HR_API int hr_transfer_explain(hr_store *store, hr_route *route, char *text, size_t size);

/* Start from HR_TRANSFER_OPTIONS_INIT. A field left at 0 takes the environment variable named
 * beside it, or else its default. */
typedef struct hr_transfer_options {
    uint32_t size;
    uint32_t threads;      /* HEADRACE_TRANSFER_THREADS. Default: the engine's number. */
    uint32_t buffers;      /* HEADRACE_TRANSFER_BUFFERS. Default: 32. */
    uint32_t buffer_bytes; /* HEADRACE_TRANSFER_BUFFER_BYTES: 4 KiB to 16 MiB. Default: 2 MiB. */
    /* HEADRACE_CUFILE, an hr_switch. HR_AUTO uses cuFile only for true DMA. HR_ON also uses its
     * compatibility mode, and fails transfers between a file and GPU memory that cuFile refuses. */
    uint32_t cufile;
    /* HEADRACE_TRANSFER_STAGED, an hr_switch. HR_OFF sends everything through the device calls. */
    uint32_t staged;
} hr_transfer_options;

#define HR_TRANSFER_OPTIONS_INIT                                                                   \
    { sizeof(hr_transfer_options), 0, 0, 0, 0, 0 }

/* Sets how later transfers run. -EBUSY while one is under way. */
HR_API int hr_transfer_configure(hr_context *context, const hr_transfer_options *options);

#ifdef __cplusplus
}
#endif

#endif
