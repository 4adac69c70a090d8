/* Turns operations into transfers, and the transfers' results into completions. All of it happens
 * on the executor's own thread, whether a ring or a worker makes the system calls. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "headrace/headrace.h"
#include "io/bounce.h"
#include "io/ring.h"
#include "io/system.h"
#include "io/timers.h"

/* A longer operation takes several transfers. */
enum {
    MAX_TRANSFER_BYTES = HR_BOUNCE_BYTES / 2
};

struct hr_executor {
    hr_io_system *system;
    hr_ring *ring; /* NULL where the workers do the work */
    uint32_t number;
    uint32_t active;      /* transfers in use */
    hr_io_queue waiting;  /* operations that have no transfer yet */
    hr_io_queue prepared; /* transfers that the kernel has not taken yet */
    hr_io_queue unused;
    hr_io *delayed;
    hr_bounce bounce;
    hr_transfer transfers[HR_MAX_TRANSFERS];
    _Atomic(hr_io *) ended_in_workers;
};

static void record_ring_failure(hr_io_system *system) {
    atomic_store_explicit(&system->ring_failed, true, memory_order_relaxed);
}

int hr_executor_create(hr_io_system *system, hr_executor **executor) {
    hr_executor *made = calloc(1, sizeof *made);
    if (!made || !hr_bounce_init(&made->bounce)) {
        free(made);
        return hr_set_error(-ENOMEM, "no memory for an I/O executor");
    }
    int status =
        system->use_rings && !hr_io_system_is_off(system) ? hr_ring_create(&made->ring) : 0;
    if (status && system->need_rings) {
        hr_executor_destroy(made);
        return hr_set_error(status, "the options require io_uring, but a ring was refused: %s",
                            strerror(-status));
    }
    if (status)
        record_ring_failure(system);
    made->system = system;
    made->number = atomic_fetch_add_explicit(&system->executor_count, 1, memory_order_relaxed);
    for (int i = 0; i < HR_MAX_TRANSFERS; ++i) {
        made->transfers[i].ended = &made->ended_in_workers;
        hr_io_queue_push(&made->unused, &made->transfers[i].call);
    }
    *executor = made;
    return 0;
}

void hr_executor_destroy(hr_executor *executor) {
    if (!executor)
        return;
    hr_ring_destroy(executor->ring);
    hr_bounce_destroy(&executor->bounce);
    free(executor);
}

uint32_t hr_executor_number(const hr_executor *executor) {
    return executor->number;
}

bool hr_executor_busy(const hr_executor *executor) {
    return executor->active || executor->waiting.first || executor->delayed;
}

void hr_executor_start_direct(hr_executor *executor, hr_io *io, uint32_t alignment) {
    io->alignment = alignment;
    hr_io_queue_push(&executor->waiting, io);
}

void hr_executor_start(hr_executor *executor, hr_io *io) {
    hr_executor_start_direct(executor, io, 1);
}

void hr_executor_delay(hr_executor *executor, hr_io *io) {
    hr_timers_add(&executor->delayed, io);
}

uint64_t hr_executor_next_due(const hr_executor *executor) {
    return executor->delayed ? executor->delayed->due : UINT64_MAX;
}

/* Sets up the transfer for what remains of `io`. Returns false if it must wait for a bounce buffer.
 */
static bool prepare(hr_executor *executor, hr_transfer *transfer, hr_io *io) {
    hr_io *call = &transfer->call;
    transfer->operation = io;
    transfer->bounced = false;
    call->kind = io->kind;
    call->descriptor = io->descriptor;
    if (io->kind == HR_IO_FLUSH)
        return true;
    char *buffer = (char *)io->buffer + io->moved;
    uint32_t bytes = MIN(io->bytes - io->moved, MAX_TRANSFER_BYTES);
    call->buffer = buffer;
    call->bytes = bytes;
    call->offset = io->offset + io->moved;

    uint32_t mask = io->alignment - 1;
    bool range_aligned = !((call->offset | bytes) & mask);
    bool buffer_aligned = !((uintptr_t)buffer & mask & (HR_BOUNCE_ALIGNMENT - 1));
    /* Widening a write would overwrite its neighbours, so that one is left for the kernel to judge.
     */
    if (!bytes || (range_aligned ? buffer_aligned : io->kind == HR_IO_WRITE))
        return true;
    uint32_t skipped = (uint32_t)call->offset & mask;
    call->offset -= skipped;
    call->bytes = (skipped + bytes + mask) & ~mask;
    call->buffer = hr_bounce_take(&executor->bounce, call->bytes);
    if (!call->buffer)
        return false;
    transfer->bounced = true;
    if (io->kind == HR_IO_WRITE)
        memcpy(call->buffer, buffer, bytes);
    return true;
}

static uint32_t submit(hr_executor *executor) {
    uint32_t count = 0;
    while (executor->waiting.first && executor->unused.first &&
           prepare(executor, hr_transfer_of(executor->unused.first), executor->waiting.first)) {
        hr_io_queue_pop(&executor->waiting);
        hr_io_queue_push(&executor->prepared, hr_io_queue_pop(&executor->unused));
        ++count;
    }
    executor->active += count;
    if (!executor->prepared.first)
        return 0;
    if (executor->ring && !hr_io_system_is_off(executor->system)) {
        if (hr_ring_submit(executor->ring, &executor->prepared))
            return count;
        record_ring_failure(executor->system);
    }
    hr_io_workers_submit(&executor->system->workers, &executor->prepared);
    return count;
}

/* Returns how many of the operation's own bytes the transfer moved, and frees its bounce buffer. */
static uint32_t collect(hr_executor *executor, const hr_transfer *transfer) {
    const hr_io *call = &transfer->call;
    const hr_io *io = transfer->operation;
    uint32_t bytes = (uint32_t)MAX(transfer->result, 0);
    if (!transfer->bounced)
        return bytes;
    uint32_t skipped = (uint32_t)(io->offset + io->moved - call->offset);
    bytes = bytes > skipped ? MIN(bytes - skipped, io->bytes - io->moved) : 0;
    if (io->kind == HR_IO_READ)
        memcpy((char *)io->buffer + io->moved, (const char *)call->buffer + skipped, bytes);
    hr_bounce_give_back(&executor->bounce, call->buffer, call->bytes);
    return bytes;
}

static void finish(hr_executor *executor, hr_transfer *transfer) {
    hr_io *io = transfer->operation;
    int32_t result = transfer->result;
    uint32_t bytes = collect(executor, transfer);
    hr_io_queue_push(&executor->unused, &transfer->call);
    --executor->active;

    io->moved += bytes;
    bool interrupted = result == -EINTR || result == -EAGAIN;
    if (!interrupted && (result < 0 || io->kind == HR_IO_FLUSH))
        io->done(io, result);
    else if (!interrupted && io->moved >= (io->kind == HR_IO_READ ? io->needed : io->bytes))
        io->done(io, 0);
    else if (!interrupted && !bytes)
        io->done(io, io->kind == HR_IO_READ ? -ENODATA : -ENOSPC);
    else
        hr_io_queue_push(&executor->waiting, io);
}

static uint32_t reap(hr_executor *executor) {
    hr_io_queue ended = {0};
    hr_io_queue dropped = {0};
    if (executor->ring)
        hr_ring_reap(executor->ring, &ended, &dropped);
    if (dropped.first) {
        record_ring_failure(executor->system);
        hr_io_workers_submit(&executor->system->workers, &dropped);
    }
    hr_io_workers_reap(&executor->ended_in_workers, &ended);
    uint32_t count = 0;
    for (hr_io *call; (call = hr_io_queue_pop(&ended)); ++count)
        finish(executor, hr_transfer_of(call));
    return count;
}

static uint32_t resume_delayed(hr_executor *executor) {
    uint64_t now = hr_now();
    uint32_t count = 0;
    for (hr_io *io; (io = hr_timers_take(&executor->delayed, now)); ++count)
        io->resume(io->owner, io, executor);
    return count;
}

uint32_t hr_executor_poll(hr_executor *executor) {
    uint32_t count = executor->delayed ? resume_delayed(executor) : 0;
    count += submit(executor);
    return executor->active ? count + reap(executor) : count;
}
