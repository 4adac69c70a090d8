#include "backend/host_read.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "backend/opening.h"
#include "base/clock.h"

enum {
    SEGMENT_BYTES = 256 << 10,
    SLEEP = 50 * HR_MICROSECOND,
    PENDING = 1
};

typedef struct host_read {
    hr_io io;
    atomic_int status;
} host_read;

static void end_read(hr_io *io, int status) {
    /* Pairs with read_segment(), which then has the bytes. */
    atomic_store_explicit(&((host_read *)io)->status, status, memory_order_release);
}

static int read_segment(hr_backend *backend, hr_io segment, hr_executor *executor,
                        uint64_t patience) {
    host_read read = {segment, PENDING};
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
            hr_sleep(SLEEP);
    }
}

int hr_host_compare(hr_backend *backend, const char *expected, size_t bytes, uint32_t timeout_ms) {
    hr_io_system *system = NULL;
    hr_executor *executor = NULL;
    hr_io segment = {.kind = HR_IO_READ, .buffer = malloc(SEGMENT_BYTES)};
    int status = segment.buffer ? hr_io_system_create(HR_OFF, &system) : -ENOMEM;
    if (!status)
        status = hr_executor_create(system, &executor);
    for (; !status && segment.offset < bytes; segment.offset += segment.bytes) {
        segment.bytes = (uint32_t)MIN(bytes - segment.offset, SEGMENT_BYTES);
        status = read_segment(backend, segment, executor, (uint64_t)timeout_ms * HR_MILLISECOND);
        if (!status && memcmp(segment.buffer, expected + segment.offset, segment.bytes) != 0)
            status = -ESTALE;
    }
    hr_executor_destroy(executor);
    if (system)
        hr_io_system_destroy(system, timeout_ms);
    free(segment.buffer);
    return status;
}
