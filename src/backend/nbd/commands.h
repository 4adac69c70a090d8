/* From operations to NBD commands, and from answers to completions. One thread makes every call.
 *
 * A command has a buffer of its own, for three reasons. Its operation can time out while the
 * connection stays. It can be widened to the server's blocks. And a write can be kept until a flush
 * covers it, to be sent again if the connection is lost first. */
#ifndef HEADRACE_BACKEND_NBD_COMMANDS_H
#define HEADRACE_BACKEND_NBD_COMMANDS_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "backend/fence.h"
#include "backend/nbd/identity.h"
#include "backend/nbd/library.h"
#include "io/queue.h"

typedef struct hr_nbd_command hr_nbd_command;

/* The operations of one kind, oldest first. */
typedef struct hr_nbd_queue {
    hr_io_queue waiting;
    TAILQ_HEAD(hr_nbd_sent, hr_nbd_command) sent;
    uint32_t count; /* of those sent, */
    uint32_t bytes; /* and their buffers */
} hr_nbd_queue;

typedef struct hr_nbd_commands {
    struct nbd_handle *handle; /* NULL while there is no connection */
    hr_nbd_identity identity;
    const hr_fence *fence; /* or NULL */
    hr_nbd_queue queues[HR_IO_FLUSH + 1];
    STAILQ_HEAD(, hr_nbd_command) answered;
    STAILQ_HEAD(, hr_nbd_command) kept; /* acknowledged writes that are not yet durable, in order */
    hr_nbd_command *replay;             /* the first of them that this connection has not had */
    uint32_t replaying;                 /* those that it has had, and not answered */
    uint64_t kept_bytes;
    uint64_t writes;     /* sent so far */
    uint64_t answers;    /* received so far */
    bool flushed;        /* A flush has succeeded, so nothing from before the open is at risk. */
    bool server_leaving; /* It has said that it is shutting down. */
    int flush_failure;   /* Every later flush fails with it. */
    int failure; /* Acknowledged writes may be lost, so every later operation fails with it. */
    _Atomic(const char *) cause; /* of those two, for any thread: a constant, or NULL */
} hr_nbd_commands;

/* For a zeroed structure. */
void hr_nbd_commands_init(hr_nbd_commands *all);

/* Takes an operation whose `due` is the time of its arrival. */
void hr_nbd_commands_add(hr_nbd_commands *all, hr_io *io);

/* Completes what has been answered, and sends what there is room for. */
void hr_nbd_commands_advance(hr_nbd_commands *all);

/* If the fence stops a write that may be on its way, or has yet to be sent, cuts the connection and
 * fails the export for good. Returns whether it did. */
bool hr_nbd_commands_enforce_fence(hr_nbd_commands *all);

/* Ends, with `status`, the operations that arrived before `time`. */
void hr_nbd_commands_expire(hr_nbd_commands *all, uint64_t time, int status);

/* Closes the connection. What it has not made durable is sent again on the next. */
void hr_nbd_commands_disconnect(hr_nbd_commands *all);

/* After disconnecting, and with no operation left. */
void hr_nbd_commands_free(hr_nbd_commands *all);

static inline uint32_t hr_nbd_unanswered(const hr_nbd_commands *all) {
    return all->queues[HR_IO_READ].count + all->queues[HR_IO_WRITE].count +
           all->queues[HR_IO_FLUSH].count;
}

static inline bool hr_nbd_any_waiting(const hr_nbd_commands *all) {
    return all->queues[HR_IO_READ].waiting.first || all->queues[HR_IO_WRITE].waiting.first ||
           all->queues[HR_IO_FLUSH].waiting.first;
}

#endif
