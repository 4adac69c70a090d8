#include "backend/host_read.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "backend/opening.h"
#include "base/clock.h"

enum {
    PIECE_BYTES = 256 << 10,
    NAP = 50 * HR_MICROSECOND,
    PENDING = 1
};

typedef struct host_read {
    hr_io io;
    atomic_int status;
} host_read;

static void end_read(hr_io *io, int status) {
    /* Pairs with read_piece(), which then has the bytes. */
    atomic_store_explicit(&((host_read *)io)->status, status, memory_order_release);
}

static int read_piece(hr_backend *backend, hr_io piece, hr_executor *executor, uint64_t patience) {
    host_read read = {piece, PENDING};
    read.io.done = end_read;
    backend->operations->start(backend, &read.io, executor);
    for (uint64_t deadline = hr_now() + patience;;) {
        bool progress = hr_executor_poll(executor);
        int status = atomic_load_explicit(&read.status, memory_order_acquire);
        if (status != PENDING && !hr_executor_busy(executor))
            return status;
        if (hr_now() > deadline) {
            hr_abort_layer(backend);
            deadline = hr_now() + patience;
        }
        if (!progress)
            hr_sleep(NAP);
    }
}

int hr_host_compare(hr_backend *backend, const char *expected, size_t bytes, uint32_t timeout_ms) {
    hr_io_system *system = NULL;
    hr_executor *executor = NULL;
    hr_io piece = {.kind = HR_IO_READ, .buffer = malloc(PIECE_BYTES)};
    int status = piece.buffer ? hr_io_system_create(HR_OFF, &system) : -ENOMEM;
    if (!status)
        status = hr_executor_create(system, &executor);
    for (; !status && piece.offset < bytes; piece.offset += piece.bytes) {
        piece.bytes = (uint32_t)MIN(bytes - piece.offset, PIECE_BYTES);
        status = read_piece(backend, piece, executor, (uint64_t)timeout_ms * HR_MILLISECOND);
        if (!status && memcmp(piece.buffer, expected + piece.offset, piece.bytes) != 0)
            status = -ESTALE;
    }
    hr_executor_destroy(executor);
    if (system)
        hr_io_system_destroy(system, timeout_ms);
    free(piece.buffer);
    return status;
}
