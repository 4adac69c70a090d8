/* Commands and transfers on their way through the RAM tier. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "ram/parts.h"

enum {
    POLL_TIME = 200 * HR_MICROSECOND
};

/* An operation that the tier has more to do with. The back end runs `io` in place of `caller`. */
typedef struct relay {
    hr_io io;
    hr_io *caller;
    hr_ram *ram;
    uint64_t first; /* the lines that it touches */
    uint64_t end;
    uint64_t pass;  /* of the drain, that it waits for */
    uint64_t token; /* of the line that it loads */
    bool replaces;  /* It is a kernel's write of one whole line, newer than any in the tier. */
    char line[];
} relay;

static void start_in_backend(const hr_ram *ram, hr_io *io, hr_executor *executor) {
    ram->store.backend->operations->start(ram->store.backend, io, executor);
}

static void end_relay(hr_io *io, int status) {
    relay *relayed = (relay *)io;
    hr_io *caller = relayed->caller;
    hr_tier *tier = relayed->ram->tier;
    /* A read that began during the write may have met the old bytes. */
    if (io->kind == HR_IO_WRITE)
        hr_tier_drop_lines(tier, relayed->first, relayed->end,
                           relayed->replaces && !status ? HR_DROP_DIRTY : HR_DROP_CLEAN);
    if (relayed->token && !status)
        hr_tier_fill(tier, relayed->first, relayed->token, io->buffer, io->bytes);
    if (io->buffer != caller->buffer && !status)
        memcpy(caller->buffer, relayed->line + (caller->offset - io->offset), caller->bytes);
    free(relayed);
    caller->done(caller, status);
}

static relay *make_relay(hr_ram *ram, hr_io *io, uint32_t extra_bytes) {
    relay *made = malloc(sizeof *made + extra_bytes);
    if (!made)
        return NULL;
    uint64_t offset = io->offset - ram->store.offset;
    *made = (relay){.io = {.kind = io->kind,
                           .bytes = io->bytes,
                           .offset = io->offset,
                           .buffer = io->buffer,
                           .done = end_relay},
                    .caller = io,
                    .ram = ram,
                    .first = offset / ram->store.line_bytes,
                    .end = howmany(offset + io->bytes, ram->store.line_bytes)};
    return made;
}

static void resume(void *owner, hr_io *io, hr_executor *executor);

static void poll_later(relay *relayed, hr_executor *executor) {
    relayed->io.due = hr_now() + POLL_TIME;
    relayed->io.resume = resume;
    relayed->io.owner = relayed;
    hr_executor_delay(executor, &relayed->io);
}

static void await_pass(relay *relayed, hr_executor *executor) {
    relayed->pass = hr_drain_request(relayed->ram);
    poll_later(relayed, executor);
}

/* A write waits until no older bytes of its lines are still on their way to the file. A dirty line
 * that it replaces stays until it has ended, for flushes and for reads that go past the cache. */
static void start_write(relay *relayed, hr_executor *executor) {
    hr_tier *tier = relayed->ram->tier;
    if (relayed->replaces
            ? !hr_tier_supersede(tier, relayed->first, relayed->io.buffer, relayed->io.bytes)
            : hr_tier_drop_lines(tier, relayed->first, relayed->end, HR_DROP_CLEAN))
        await_pass(relayed, executor);
    else
        start_in_backend(relayed->ram, &relayed->io, executor);
}

/* A pass may fail on lines that the operation has no need of. */
static void resume(void *owner, hr_io *io, hr_executor *executor) {
    relay *relayed = owner;
    hr_ram *ram = relayed->ram;
    int status = hr_drain_wait(ram, relayed->pass, 0);
    if (status == -EINPROGRESS)
        poll_later(relayed, executor);
    else if (status && (io->kind == HR_IO_FLUSH ||
                        hr_tier_drop_lines(ram->tier, relayed->first, relayed->end, HR_DROP_NONE)))
        end_relay(io, status);
    else if (io->kind == HR_IO_WRITE)
        start_write(relayed, executor);
    else
        start_in_backend(ram, io, executor);
}

/* Reads the whole line that the operation lies in, to keep it. Returns false if it does not. */
static bool load_line(hr_ram *ram, hr_io *io, hr_executor *executor) {
    uint64_t line = (io->offset - ram->store.offset) / ram->store.line_bytes;
    uint64_t start = ram->store.offset + line * ram->store.line_bytes;
    uint32_t bytes = hr_ram_line_bytes(ram, line);
    bool widens = io->bytes != bytes;
    if (io->offset + io->bytes > start + bytes || (widens && bytes > HR_RAM_LONGEST_ROW))
        return false;
    relay *relayed = make_relay(ram, io, widens ? bytes : 0);
    if (!relayed)
        return false;
    relayed->token = hr_tier_reserve(ram->tier, line);
    relayed->io.offset = start;
    relayed->io.bytes = bytes;
    relayed->io.buffer = widens ? relayed->line : io->buffer;
    start_in_backend(ram, &relayed->io, executor);
    return true;
}

/* A kernel's read of lines that are as new in the file as anywhere. */
static void read_for_kernel(hr_ram *ram, hr_io *io, hr_executor *executor) {
    hr_backend *backend = ram->store.backend;
    if (backend->operations->copy(backend, io, executor)) {
        hr_ram_count_hits(ram, executor, 1, io->bytes);
        io->done(io, 0);
        return;
    }
    hr_mapping_charge(ram, io->offset - ram->store.offset, io->bytes);
    if (!hr_ram_keeps_lines(ram) || !load_line(ram, io, executor))
        start_in_backend(ram, io, executor);
}

static bool meets_dirty_lines(hr_ram *ram, const hr_io *io) {
    uint64_t offset = io->offset - ram->store.offset;
    uint32_t line_bytes = ram->store.line_bytes;
    return hr_tier_bytes(ram->tier) && ram->store.flags & HR_WRITE && hr_tier_is_dirty(ram->tier) &&
           (io->kind == HR_IO_FLUSH ||
            hr_tier_drop_lines(ram->tier, offset / line_bytes,
                               howmany(offset + io->bytes, line_bytes), HR_DROP_NONE));
}

void hr_ram_start(hr_ram *ram, hr_io *io, hr_executor *executor, bool for_kernel) {
    bool kernel_reads = for_kernel && io->kind == HR_IO_READ;
    if (kernel_reads)
        hr_mapping_review(ram);
    if (kernel_reads &&
        hr_ram_read_line(ram, io->offset - ram->store.offset, io->bytes, io->buffer)) {
        hr_ram_count_hits(ram, executor, 1, io->bytes);
        io->done(io, 0);
        return;
    }
    if (io->kind != HR_IO_WRITE && !meets_dirty_lines(ram, io)) {
        if (kernel_reads)
            read_for_kernel(ram, io, executor);
        else
            start_in_backend(ram, io, executor);
        return;
    }
    relay *relayed = make_relay(ram, io, 0);
    if (!relayed) {
        io->done(io, -ENOMEM);
    } else if (io->kind == HR_IO_WRITE) {
        relayed->replaces = for_kernel && relayed->end == relayed->first + 1 &&
                            io->bytes == hr_ram_line_bytes(ram, relayed->first);
        start_write(relayed, executor);
    } else {
        await_pass(relayed, executor);
    }
}
