#include "backend/file/write_gate.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"

enum {
    RETRY_TIME = 50 * HR_MICROSECOND
};

typedef struct gated_write {
    hr_io io;
    hr_io *request;
    hr_write_gate *gate;
    uint32_t alignment;
} gated_write;

/* Each kind counts itself and then looks at the other's count. With sequential consistency, two
 * that come at once cannot both miss the other. */
static bool has_turn(const gated_write *write) {
    hr_write_gate *gate = write->gate;
    if (!write->alignment)
        return !atomic_load_explicit(&gate->direct, memory_order_seq_cst);
    atomic_fetch_add_explicit(&gate->direct, 1, memory_order_seq_cst);
    if (!atomic_load_explicit(&gate->buffered, memory_order_seq_cst))
        return true;
    atomic_fetch_sub_explicit(&gate->direct, 1, memory_order_seq_cst);
    return false;
}

static void try_start(void *owner, hr_io *io, hr_executor *executor) {
    const gated_write *write = owner;
    if (has_turn(write)) {
        hr_executor_start_direct(executor, io, write->alignment ? write->alignment : 1);
        return;
    }
    io->due = hr_now() + RETRY_TIME;
    hr_executor_delay(executor, io);
}

static void finish(hr_io *io, int status) {
    gated_write *write = (gated_write *)io;
    hr_io *request = write->request;
    atomic_fetch_sub_explicit(write->alignment ? &write->gate->direct : &write->gate->buffered, 1,
                              memory_order_seq_cst);
    free(write);
    request->done(request, status);
}

void hr_write_gate_start(hr_write_gate *gate, hr_io *io, uint32_t alignment,
                         hr_executor *executor) {
    gated_write *write = malloc(sizeof *write);
    if (!write) {
        io->done(io, -ENOMEM);
        return;
    }
    *write = (gated_write){*io, io, gate, alignment};
    write->io.done = finish;
    write->io.resume = try_start;
    write->io.owner = write;
    if (!alignment)
        atomic_fetch_add_explicit(&gate->buffered, 1, memory_order_seq_cst);
    try_start(write, &write->io, executor);
}
