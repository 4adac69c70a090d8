/* Splits an operation among a stripe's members, and joins their results. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>

#include "backend/stripe/stripe.h"

/* In place of a status, which is never positive. */
enum {
    DROPPED = 1
};

typedef struct segment {
    hr_io io;
    struct split *split;
} segment;

typedef struct split {
    hr_io *whole;
    atomic_uint unfinished;
    atomic_int status; /* the first failure, unless a segment was dropped */
    segment segments[];
} split;

static void finish_segment(hr_io *io, int status) {
    for (;;) {
        split *parts = ((segment *)io)->split;
        int none = 0;
        if (status == DROPPED)
            atomic_store_explicit(&parts->status, status, memory_order_relaxed);
        else if (status)
            atomic_compare_exchange_strong_explicit(&parts->status, &none, status,
                                                    memory_order_relaxed, memory_order_relaxed);
        /* Each segment's release pairs with the last one's acquire, which so sees all bytes. */
        if (atomic_fetch_sub_explicit(&parts->unfinished, 1, memory_order_acq_rel) != 1)
            return;
        io = parts->whole;
        status = atomic_load_explicit(&parts->status, memory_order_relaxed);
        free(parts);
        if (io->done != finish_segment) /* Otherwise this stripe is a member of another. */
            break;
    }
    if (status != DROPPED)
        io->done(io, status);
}

void hr_stripe_drop(hr_io *io) {
    if (io->done == finish_segment)
        finish_segment(io, DROPPED);
}

/* Fills in the segment that starts `skipped` bytes into the operation, and returns its member. */
static hr_backend *place(const hr_stripe *stripe, const hr_io *whole, uint32_t skipped, hr_io *io) {
    uint64_t unit_number = (whole->offset + skipped) / stripe->unit;
    uint64_t within = (whole->offset + skipped) % stripe->unit;
    io->offset = unit_number / stripe->count * stripe->unit + within;
    io->bytes = (uint32_t)MIN(stripe->unit - within, whole->bytes - skipped);
    io->buffer = (char *)whole->buffer + skipped;
    return stripe->members[unit_number % stripe->count];
}

static uint32_t count_segments(const hr_stripe *stripe, const hr_io *io) {
    if (io->kind == HR_IO_FLUSH)
        return stripe->count;
    return io->bytes ? (uint32_t)howmany(io->offset % stripe->unit + io->bytes, stripe->unit) : 0;
}

void hr_stripe_start(hr_backend *backend, hr_io *io, hr_executor *executor) {
    const hr_stripe *stripe = (hr_stripe *)backend;
    uint32_t count = count_segments(stripe, io);
    split *parts = count ? malloc(sizeof *parts + count * sizeof(segment)) : NULL;
    if (!parts) {
        io->done(io, count ? -ENOMEM : 0);
        return;
    }
    parts->whole = io;
    atomic_init(&parts->unfinished, count);
    atomic_init(&parts->status, 0);
    /* Once the last segment has started, `parts`, `io` and the stripe may all be gone. */
    uint32_t skipped = 0;
    for (uint32_t i = 0; i < count; ++i) {
        segment *next = &parts->segments[i];
        *next = (segment){.io = {.kind = io->kind, .done = finish_segment}, .split = parts};
        hr_backend *member =
            io->kind == HR_IO_FLUSH ? stripe->members[i] : place(stripe, io, skipped, &next->io);
        skipped += next->io.bytes;
        member->operations->start(member, &next->io, executor);
    }
}
