#include "io/ring.h"

#include <errno.h>

#ifdef HR_WITH_LIBURING

#include <liburing.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* The kernel posts a completion from the thread that submitted it. With these flags (Linux 5.19) it
 * raises a flag in the ring instead of interrupting that thread. Unlike DEFER_TASKRUN, they also
 * let any other system call post it, so a completion never depends on io_uring_enter(). */
#ifdef IORING_SETUP_TASKRUN_FLAG
enum {
    COOPERATIVE = IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG,
    WORK_WAITS = IORING_SQ_TASKRUN
};
#else
enum {
    COOPERATIVE = 0,
    WORK_WAITS = 0
};
#endif

enum {
    PROBE_VALUE = 0x4852,
    PROBE_SLEEP = 100 * HR_MICROSECOND,
    PROBE_SLEEPS = 10000
};

struct hr_ring {
    struct io_uring uring;
    bool refused;
};

/* A new ring may get a closed one's addresses. liburing maps them by bare system calls, so
 * ThreadSanitizer sees no order between their users, other than this release and acquire. */
static atomic_uint rings_closed;

int hr_ring_create(hr_ring **ring) {
    hr_ring *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    int status = io_uring_queue_init(HR_MAX_TRANSFERS, &made->uring, COOPERATIVE);
    if (status == -EINVAL)
        status = io_uring_queue_init(HR_MAX_TRANSFERS, &made->uring, 0);
    if (status) {
        free(made);
        return status;
    }
    (void)atomic_load_explicit(&rings_closed, memory_order_acquire);
    *ring = made;
    return 0;
}

void hr_ring_destroy(hr_ring *ring) {
    if (!ring)
        return;
    atomic_fetch_add_explicit(&rings_closed, 1, memory_order_release);
    io_uring_queue_exit(&ring->uring);
    free(ring);
}

/* Returns false if the ring is full. */
static bool prepare(hr_ring *ring, hr_io *call) {
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
    if (!entry)
        return false;
    if (call->kind == HR_IO_READ)
        io_uring_prep_read(entry, call->descriptor, call->buffer, call->bytes, call->offset);
    else if (call->kind == HR_IO_WRITE)
        io_uring_prep_write(entry, call->descriptor, call->buffer, call->bytes, call->offset);
    else
        io_uring_prep_fsync(entry, call->descriptor, IORING_FSYNC_DATASYNC);
    io_uring_sqe_set_data(entry, call);
    return true;
}

/* Returns 0, or the errno for which the ring is of no more use. */
static int submit(hr_ring *ring, hr_io_queue *calls) {
    unsigned offered_before = io_uring_sq_ready(&ring->uring);
    unsigned count = 0;
    for (hr_io *call = calls->first; call; call = call->next, ++count)
        if (count >= offered_before && !prepare(ring, call))
            break;
    int status = io_uring_submit(&ring->uring);
    for (unsigned left = io_uring_sq_ready(&ring->uring); count > left; --count)
        hr_io_queue_pop(calls);
    return status >= 0 || status == -EAGAIN || status == -EBUSY || status == -EINTR ? 0 : -status;
}

bool hr_ring_submit(hr_ring *ring, hr_io_queue *calls) {
    ring->refused = ring->refused || submit(ring, calls) != 0;
    return !ring->refused;
}

void hr_ring_reap(hr_ring *ring, hr_io_queue *ended, hr_io_queue *dropped) {
    /* This is io_uring_get_events(), which liburing lacks before 2.3. */
    if (IO_URING_READ_ONCE(*ring->uring.sq.kflags) & WORK_WAITS)
        syscall(SYS_io_uring_enter, ring->uring.ring_fd, 0, 0, IORING_ENTER_GETEVENTS, NULL, 0);
    struct io_uring_cqe *entry = NULL;
    unsigned head = 0;
    unsigned count = 0;
    io_uring_for_each_cqe(&ring->uring, head, entry) {
        hr_io *call = io_uring_cqe_get_data(entry);
        hr_transfer_of(call)->result = entry->res;
        hr_io_queue_push(entry->res == -ECANCELED ? dropped : ended, call);
        ++count;
    }
    io_uring_cq_advance(&ring->uring, count);
}

/* Reads an eventfd, which needs no file system and starts no kernel worker. */
static int read_counter(hr_ring *ring, int counter) {
    uint64_t value = 0;
    hr_transfer probe = {
        .call = {
            .kind = HR_IO_READ, .descriptor = counter, .buffer = &value, .bytes = sizeof value}};
    hr_io_queue calls = {0};
    hr_io_queue ended = {0};
    hr_io_queue_push(&calls, &probe.call);
    for (int sleeps = 0; sleeps < PROBE_SLEEPS; ++sleeps) {
        int error = submit(ring, &calls);
        if (error)
            return error;
        hr_ring_reap(ring, &ended, &ended);
        if (ended.first && probe.result < 0)
            return -probe.result;
        if (ended.first)
            return value == PROBE_VALUE ? 0 : EIO;
        hr_sleep(PROBE_SLEEP);
    }
    return ETIMEDOUT;
}

const char *hr_ring_probe(int *error) {
    hr_ring *ring = NULL;
    *error = -hr_ring_create(&ring);
    if (!ring)
        return "io_uring is refused";
    int counter = eventfd(PROBE_VALUE, EFD_CLOEXEC);
    *error = counter < 0 ? errno : read_counter(ring, counter);
    hr_ring_destroy(ring);
    if (counter >= 0)
        close(counter);
    return *error ? "a read through io_uring failed" : NULL;
}

#else /* Without liburing there is never a ring. */

const char *hr_ring_probe(int *error) {
    *error = 0;
    return "built without io_uring";
}

int hr_ring_create(hr_ring **ring) {
    (void)ring;
    return -ENOSYS;
}

void hr_ring_destroy(hr_ring *ring) {
    (void)ring;
}

bool hr_ring_submit(hr_ring *ring, hr_io_queue *calls) {
    (void)ring, (void)calls;
    return false;
}

void hr_ring_reap(hr_ring *ring, hr_io_queue *ended, hr_io_queue *dropped) {
    (void)ring, (void)ended, (void)dropped;
}

#endif
