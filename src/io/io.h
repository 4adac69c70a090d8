/* One read, write or flush on its way to a store, and the executor that runs such operations on
 * file descriptors.
 *
 * Each thread that does I/O has an executor, and polls it. The executor cuts operations into system
 * calls, aligns them through bounce buffers (bounce.h), and submits them to its own io_uring
 * (ring.h), or else to the worker pool of its I/O system (workers.h). Either way, the results are
 * handled on the polling thread, so an executor needs no lock. */
#ifndef HEADRACE_IO_IO_H
#define HEADRACE_IO_IO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum hr_io_kind {
    HR_IO_READ,
    HR_IO_WRITE,
    HR_IO_FLUSH
} hr_io_kind;

struct hr_executor;

typedef struct hr_io {
    hr_io_kind kind;
    uint32_t bytes;
    uint64_t offset;
    void *buffer;
    /* Called exactly once, from any thread, perhaps before the call that started the operation has
     * returned. 0 means that every byte moved; a file that ends early returns -ENODATA. From this
     * call on, the operation, its buffer and its store may be reused or freed. */
    void (*done)(struct hr_io *io, int status);

    /* The rest belongs to whoever is running the operation. */
    struct hr_io *next;
    int descriptor;
    uint32_t moved;
    uint32_t needed; /* a read succeeds once this many bytes have come, even if it asked for more */
    uint32_t alignment;
    bool unmade;  /* Set, and never cleared, if it fails because no thread could make its call. */
    uint64_t due; /* These four are for hr_executor_delay(). */
    struct hr_io *later;
    void (*resume)(void *owner, struct hr_io *io, struct hr_executor *executor);
    void *owner;
} hr_io;

/* What the executors of one context share: the choice between io_uring and threads, and the
 * threads. */
typedef struct hr_io_system hr_io_system;

/* Belongs to one engine thread, which alone makes the calls below on it. */
typedef struct hr_executor hr_executor;

/* `io_uring` is an hr_switch. A real read decides whether io_uring works. Workers start on demand,
 * with every signal blocked. */
int hr_io_system_create(uint32_t io_uring, hr_io_system **system);

/* Returns false, and frees nothing, if a worker is still inside a system call after `wait_ms`. */
bool hr_io_system_destroy(hr_io_system *system, uint32_t wait_ms);

/* As if it had been created with HR_OFF. What its rings have been given still ends there. */
void hr_io_system_switch_off(hr_io_system *system);
bool hr_io_system_is_off(const hr_io_system *system);

/* "io_uring", or "a thread pool (the reason)". */
const char *hr_io_system_name(const hr_io_system *system);

/* Call it on the thread that will use the executor. */
int hr_executor_create(hr_io_system *system, hr_executor **executor);

/* Only once hr_executor_busy() is false. */
void hr_executor_destroy(hr_executor *executor);

/* Queues an operation on io->descriptor, to be continued from io->moved. Never blocks or refuses:
 * what the kernel has no room for waits in line. Short transfers and EINTR are retried. */
void hr_executor_start(hr_executor *executor, hr_io *io);

/* The same for a descriptor with O_DIRECT, which takes multiples of `alignment`, a power of two up
 * to HR_MAX_ALIGNMENT. Reads may lie anywhere, and buffers too: those go through a bounce buffer.
 * A write's offset and length must be aligned. */
enum {
    HR_MAX_ALIGNMENT = 64 * 1024
};
void hr_executor_start_direct(hr_executor *executor, hr_io *io, uint32_t alignment);

/* Has hr_executor_poll() call io->resume(io->owner, ...) once hr_now() reaches io->due. */
void hr_executor_delay(hr_executor *executor, hr_io *io);

/* When the first delayed operation is due, or UINT64_MAX. A sleep past that time makes it late. */
uint64_t hr_executor_next_due(const hr_executor *executor);

/* The executors of a system are numbered from 0, in the order of their creation. */
uint32_t hr_executor_number(const hr_executor *executor);

/* Submits what is queued and finishes what has ended, without blocking. Returns the number of
 * operations that it submitted or finished. Makes no system call when there is nothing to do. */
uint32_t hr_executor_poll(hr_executor *executor);

/* Whether operations remain that need hr_executor_poll(). */
bool hr_executor_busy(const hr_executor *executor);

#endif
