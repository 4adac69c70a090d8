#include "baselines/uring.h"

#include <errno.h>

#ifdef BENCH_WITH_LIBURING

#include <fcntl.h>
#include <liburing.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "harness/team.h"
#include "kernels/pattern.h"

struct worker {
    struct io_uring ring;
    bool fixed_file;
    bool fixed_buffer;
};

struct shared {
    const struct uring_loop *loop;
    int descriptor;
    atomic_uint next;
    atomic_uint finished;
    struct worker workers[URING_MAX_THREADS];
};

static int uring_error(int status, const char *what) {
    return hr_set_error(status, "%s: %s", what, strerror(-status));
}

static int start_ring(struct io_uring *ring, uint32_t depth) {
#ifdef IORING_SETUP_DEFER_TASKRUN
    if (!io_uring_queue_init(depth, ring, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN))
        return 0;
#endif
    int status = io_uring_queue_init(depth, ring, 0);
    return status ? uring_error(status, "the baseline cannot use io_uring") : 0;
}

int uring_need(struct trial *trial) {
    struct io_uring ring;
    if (start_ring(&ring, 1))
        return trial_skip(trial, hr_last_error());
    io_uring_queue_exit(&ring);
    return 0;
}

/* Registering saves work on each request, but the limit on locked memory may not allow it. */
static int prepare(void *state, uint32_t rank) {
    struct shared *shared = state;
    struct worker *worker = &shared->workers[rank];
    TRY(start_ring(&worker->ring, shared->loop->depth));
    struct iovec whole = {shared->loop->buffer, (size_t)shared->loop->count * BLOCK_BYTES};
    worker->fixed_file = !io_uring_register_files(&worker->ring, &shared->descriptor, 1);
    worker->fixed_buffer = !io_uring_register_buffers(&worker->ring, &whole, 1);
    return 0;
}

static void finish(void *state, uint32_t rank) {
    struct shared *shared = state;
    io_uring_queue_exit(&shared->workers[rank].ring);
}

static void queue_block(const struct shared *shared, struct worker *worker, uint32_t index) {
    const struct uring_loop *loop = shared->loop;
    struct io_uring_sqe *entry = io_uring_get_sqe(&worker->ring);
    int operation = worker->fixed_buffer
                        ? (loop->writes ? IORING_OP_WRITE_FIXED : IORING_OP_READ_FIXED)
                        : (loop->writes ? IORING_OP_WRITE : IORING_OP_READ);
    io_uring_prep_rw(operation, entry, worker->fixed_file ? 0 : shared->descriptor,
                     (char *)loop->buffer + (size_t)index * BLOCK_BYTES, BLOCK_BYTES,
                     (uint64_t)loop->ids[index] * BLOCK_BYTES);
    entry->buf_index = 0;
    io_uring_sqe_set_flags(entry, worker->fixed_file ? IOSQE_FIXED_FILE : 0);
}

/* After a failed request it starts no more, but waits for those that are using the buffer. */
static int work(void *state, uint32_t rank) {
    struct shared *shared = state;
    const struct uring_loop *loop = shared->loop;
    struct worker *worker = &shared->workers[rank];
    uint32_t in_flight = 0;
    int failure = 0;
    for (;;) {
        for (; !failure && in_flight < loop->depth; in_flight++) {
            uint32_t index = atomic_fetch_add_explicit(&shared->next, 1, memory_order_relaxed);
            if (index >= loop->count)
                break;
            queue_block(shared, worker, index);
        }
        if (!in_flight)
            break;
        int status = io_uring_submit_and_wait(&worker->ring, 1);
        if (status < 0 && status != -EINTR && status != -EAGAIN)
            return uring_error(status, "io_uring_enter");
        struct io_uring_cqe *completion = NULL;
        unsigned head = 0, seen = 0;
        io_uring_for_each_cqe(&worker->ring, head, completion) {
            if (completion->res != BLOCK_BYTES)
                failure = completion->res < 0 ? completion->res : -ENODATA;
            seen++;
        }
        io_uring_cq_advance(&worker->ring, seen);
        in_flight -= seen;
    }
    if (failure)
        return uring_error(failure, loop->writes ? "a write failed" : "a read failed");
    bool is_last = atomic_fetch_add(&shared->finished, 1) + 1 == loop->threads;
    if (is_last && loop->writes && fdatasync(shared->descriptor))
        return uring_error(-errno, "fdatasync");
    return 0;
}

int uring_run(const struct uring_loop *loop, struct timer *timer) {
    struct shared shared = {.loop = loop};
    TRY(file_open(loop->file, O_DIRECT | (loop->writes ? O_WRONLY : O_RDONLY), &shared.descriptor));
    struct team_job job = {prepare, work, finish, &shared, loop->threads};
    int status = team_run(&job, timer);
    close(shared.descriptor);
    return status;
}

#else

static const char missing[] = "the baseline needs liburing, which this build lacks";

int uring_need(struct trial *trial) {
    return trial_skip(trial, missing);
}

int uring_run(const struct uring_loop *loop, struct timer *timer) {
    (void)loop, (void)timer;
    return hr_set_error(-ENOTSUP, "%s", missing);
}

#endif
