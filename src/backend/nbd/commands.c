#include "backend/nbd/commands.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "backend/nbd/dial.h"

enum {
    MAX_SENT = 128, /* of each kind */
    MAX_SENT_BYTES = 4 << 20,
    FLUSH_AT_BYTES = 16 << 20, /* of kept writes, at which a flush starts unasked, */
    MAX_KEPT_BYTES = 32 << 20  /* and at which new writes wait for it */
};

typedef enum step {
    STEP_READ,
    STEP_EDGES, /* reading the blocks of which a write covers only a part */
    STEP_WRITE,
    STEP_REPLAY,
    STEP_FLUSH
} step;

struct hr_nbd_command {
    TAILQ_ENTRY(hr_nbd_command) in_queue;
    STAILQ_ENTRY(hr_nbd_command) in_answered;
    STAILQ_ENTRY(hr_nbd_command) in_kept;
    hr_nbd_commands *all;
    hr_io_queue served; /* One operation, or any number of flushes; none after a time-out. */
    hr_io_kind kind;
    step step;
    uint32_t calls; /* of libnbd that have not ended */
    int error;
    uint64_t number; /* of a write; for a flush, that of the last kept write that it covers */
    uint64_t offset;
    uint32_t bytes;
    uint8_t data[];
};

void hr_nbd_commands_init(hr_nbd_commands *all) {
    for (int kind = 0; kind <= HR_IO_FLUSH; ++kind)
        TAILQ_INIT(&all->queues[kind].sent);
    STAILQ_INIT(&all->answered);
    STAILQ_INIT(&all->kept);
}

static void end_before(hr_io_queue *queue, uint64_t time, int status) {
    while (queue->first && queue->first->due < time) {
        hr_io *io = hr_io_queue_pop(queue);
        io->done(io, status);
    }
}

static void end_all(hr_io_queue *queue, int status) {
    end_before(queue, UINT64_MAX, status);
}

void hr_nbd_commands_add(hr_nbd_commands *all, hr_io *io) {
    hr_io_queue_push(&all->queues[io->kind].waiting, io);
}

/* ---- Sending ---- */

static void end_call(hr_nbd_command *command, int error) {
    command->error = command->error ? command->error : error;
    if (!--command->calls)
        STAILQ_INSERT_TAIL(&command->all->answered, command, in_answered);
}

/* Runs inside libnbd, which must not be called from here. ENOMEM is kept for this host's own lack
 * of memory, for which a pool blames no member. */
static int record_answer(void *command, int *error) {
    end_call(command, *error == ENOMEM ? EREMOTEIO : *error);
    return 1;
}

/* Carries out the command's step on a part of its buffer, in segments that the server takes. */
static void call(hr_nbd_command *command, uint32_t at, uint32_t end) {
    const hr_nbd_traits *traits = &command->all->identity.traits;
    struct nbd_handle *handle = command->all->handle;
    nbd_completion_callback callback = {record_answer, command, NULL};
    uint32_t flags = !traits->can_flush && traits->can_force ? LIBNBD_CMD_FLAG_FUA : 0;
    do {
        uint32_t bytes = MIN(end - at, traits->max_bytes);
        uint64_t offset = command->offset + at;
        ++command->calls;
        int64_t cookie =
            command->step == STEP_FLUSH ? hr_libnbd.aio_flush(handle, callback, 0)
            : command->step <= STEP_EDGES
                ? hr_libnbd.aio_pread(handle, command->data + at, bytes, offset, callback, 0)
                : hr_libnbd.aio_pwrite(handle, command->data + at, bytes, offset, callback, flags);
        if (cookie < 0)
            end_call(command, hr_nbd_has_ended(handle) ? ENOTCONN : ENOMEM);
        at += bytes;
    } while (at < end);
}

static void send_step(hr_nbd_command *command, step next) {
    hr_nbd_commands *all = command->all;
    const hr_io *io = command->served.first;
    uint32_t block = all->identity.traits.min_bytes;
    if (next == STEP_WRITE) {
        memcpy(command->data + (io->offset - command->offset), io->buffer, io->bytes);
        command->number = ++all->writes;
        hr_nbd_identity_sent(&all->identity, command->number, command->offset, command->bytes);
    }
    command->step = next;
    command->error = 0;
    command->calls = 1; /* An early answer must not end it before its last call is made. */
    call(command, 0, next == STEP_EDGES ? block : command->bytes);
    if (next == STEP_EDGES && command->bytes > block)
        call(command, command->bytes - block, command->bytes);
    end_call(command, 0);
}

static void send_command(hr_nbd_command *command, step first) {
    hr_nbd_queue *queue = &command->all->queues[command->kind];
    TAILQ_INSERT_TAIL(&queue->sent, command, in_queue);
    queue->count += 1;
    queue->bytes += command->bytes;
    send_step(command, first);
}

/* A server may run commands in any order. So a write waits for those that share a block with it,
 * also for one that has timed out, which could otherwise be written on top of it. */
static bool has_room(const hr_nbd_commands *all, hr_io_kind kind, uint64_t offset, uint64_t end) {
    const hr_nbd_queue *queue = &all->queues[kind];
    if (queue->count >= MAX_SENT || queue->bytes >= MAX_SENT_BYTES)
        return false;
    if (kind == HR_IO_WRITE)
        for (const hr_nbd_command *sent = TAILQ_FIRST(&queue->sent); sent;
             sent = TAILQ_NEXT(sent, in_queue))
            if (offset < sent->offset + sent->bytes && sent->offset < end)
                return false;
    return true;
}

static hr_nbd_command *new_command(hr_nbd_commands *all, hr_io_kind kind, uint64_t offset,
                                   uint64_t end) {
    hr_nbd_command *command = malloc(sizeof *command + (end - offset));
    if (command)
        *command = (hr_nbd_command){
            .all = all, .kind = kind, .offset = offset, .bytes = (uint32_t)(end - offset)};
    return command;
}

static void send_transfers(hr_nbd_commands *all, hr_io_kind kind) {
    uint32_t block = all->identity.traits.min_bytes;
    hr_io_queue *waiting = &all->queues[kind].waiting;
    for (hr_io *io; (io = waiting->first);) {
        uint64_t offset = io->offset - io->offset % block;
        uint64_t end = roundup(io->offset + io->bytes, block);
        if (!has_room(all, kind, offset, end))
            return;
        hr_io_queue_pop(waiting);
        hr_nbd_command *command = new_command(all, kind, offset, end);
        if (!command) {
            io->done(io, -ENOMEM);
            continue;
        }
        hr_io_queue_push(&command->served, io);
        send_command(command, kind == HR_IO_READ            ? STEP_READ
                              : command->bytes == io->bytes ? STEP_WRITE
                                                            : STEP_EDGES);
    }
}

/* One at a time: of two that run together, a server may give its error to only one. */
static void send_flush(hr_nbd_commands *all) {
    hr_nbd_queue *queue = &all->queues[HR_IO_FLUSH];
    if (queue->count || !(queue->waiting.first || all->kept_bytes >= FLUSH_AT_BYTES))
        return;
    hr_nbd_command *command = new_command(all, HR_IO_FLUSH, 0, 0);
    if (!command) {
        end_all(&queue->waiting, -ENOMEM);
        return;
    }
    command->served = queue->waiting;
    queue->waiting = (hr_io_queue){0};
    for (const hr_nbd_command *kept = STAILQ_FIRST(&all->kept); kept;
         kept = STAILQ_NEXT(kept, in_kept))
        command->number = kept->number;
    send_command(command, STEP_FLUSH);
}

static void send_what_fits(hr_nbd_commands *all) {
    /* Only on demand: whoever has given up on this store may have put its export to another use. */
    for (hr_nbd_command *kept;
         (kept = all->replay) && hr_nbd_any_waiting(all) &&
         has_room(all, HR_IO_WRITE, kept->offset, kept->offset + kept->bytes);) {
        all->replay = STAILQ_NEXT(kept, in_kept);
        ++all->replaying;
        send_command(kept, STEP_REPLAY);
    }
    if (all->replay || all->replaying)
        return;
    send_flush(all);
    send_transfers(all, HR_IO_READ);
    if (all->kept_bytes < MAX_KEPT_BYTES)
        send_transfers(all, HR_IO_WRITE);
}

/* ---- Answers ---- */

static void record_cause(hr_nbd_commands *all, const char *cause) {
    atomic_store_explicit(&all->cause, cause, memory_order_relaxed);
}

static void leave_lane(hr_nbd_command *command) {
    hr_nbd_queue *queue = &command->all->queues[command->kind];
    TAILQ_REMOVE(&queue->sent, command, in_queue);
    queue->count -= 1;
    queue->bytes -= command->bytes;
}

static void retire_write(hr_nbd_command *write, bool durable) {
    if (durable)
        hr_nbd_identity_durable(&write->all->identity, write->number, write->offset, write->bytes,
                                write->data);
    free(write);
}

/* Lets go of the kept writes up to the one with that number, or of all for UINT64_MAX. */
static void release_kept(hr_nbd_commands *all, uint64_t last, bool durable) {
    bool more = last != 0;
    for (hr_nbd_command *kept; more && (kept = STAILQ_FIRST(&all->kept));) {
        more = kept->number != last;
        STAILQ_REMOVE_HEAD(&all->kept, in_kept);
        all->kept_bytes -= sizeof *kept + kept->bytes;
        retire_write(kept, durable);
    }
}

static void finish_write(hr_nbd_commands *all, hr_nbd_command *write) {
    bool can_flush = all->identity.traits.can_flush;
    if (write->error || write->step == STEP_EDGES || all->flush_failure || !can_flush) {
        retire_write(write, !write->error && write->step == STEP_WRITE && !can_flush);
        return;
    }
    STAILQ_INSERT_TAIL(&all->kept, write, in_kept);
    all->kept_bytes += sizeof *write + write->bytes;
}

static void finish(hr_nbd_commands *all, hr_nbd_command *command) {
    int status = -command->error;
    hr_io_queue served = command->served;
    const hr_io *io = served.first;
    ++all->answers;
    if (command->step == STEP_EDGES && io && !status) {
        send_step(command, STEP_WRITE);
        return;
    }
    leave_lane(command);
    command->served = (hr_io_queue){0};
    if (command->step == STEP_REPLAY) {
        --all->replaying;
        all->failure = status ? -EIO : all->failure;
        if (status)
            record_cause(all, "the server refused a write that had to be sent again");
    } else if (command->kind == HR_IO_WRITE) {
        finish_write(all, command);
    } else if (command->kind == HR_IO_FLUSH) {
        /* The server may have dropped what it could not write, and will not say so again. */
        all->flush_failure = status;
        all->flushed = true;
        if (status)
            record_cause(all, "the server failed a flush");
        release_kept(all, status ? UINT64_MAX : command->number, !status);
        free(command);
    } else {
        if (io && !status)
            memcpy(io->buffer, command->data + (io->offset - command->offset), io->bytes);
        free(command);
    }
    end_all(&served, status);
}

/* Ends the waiting operations whose outcome needs no server. */
static void end_foregone(hr_nbd_commands *all) {
    for (int kind = 0; all->failure && kind <= HR_IO_FLUSH; ++kind)
        end_all(&all->queues[kind].waiting, all->failure);
    if (all->flush_failure || !all->identity.traits.can_flush ||
        (all->flushed && STAILQ_EMPTY(&all->kept)))
        end_all(&all->queues[HR_IO_FLUSH].waiting, all->flush_failure);
}

static bool has_fenced_write(const hr_nbd_commands *all) {
    const hr_nbd_queue *queue = &all->queues[HR_IO_WRITE];
    bool found = false;
    for (const hr_io *io = queue->waiting.first; io; io = io->next)
        found |= hr_fence_stops(all->fence, io->offset);
    for (const hr_nbd_command *sent = TAILQ_FIRST(&queue->sent); sent;
         sent = TAILQ_NEXT(sent, in_queue))
        found |= hr_fence_stops(all->fence, sent->offset);
    for (const hr_nbd_command *kept = all->replay; kept; kept = STAILQ_NEXT(kept, in_kept))
        found |= hr_fence_stops(all->fence, kept->offset);
    return found;
}

bool hr_nbd_commands_enforce_fence(hr_nbd_commands *all) {
    if (!all->fence || !hr_time_is_up(all->fence->limit) || (all->failure && !all->handle) ||
        !has_fenced_write(all))
        return false;
    /* Taking leave of the server would first send what libnbd has queued. */
    if (all->handle)
        shutdown(hr_libnbd.aio_get_fd(all->handle), SHUT_RDWR);
    hr_nbd_commands_disconnect(all);
    all->failure = -ESTALE;
    record_cause(all, "the writer's lease lapsed while writes were under way");
    end_foregone(all);
    return true;
}

void hr_nbd_commands_advance(hr_nbd_commands *all) {
    do {
        hr_nbd_commands_enforce_fence(all);
        for (hr_nbd_command *command; (command = STAILQ_FIRST(&all->answered));) {
            STAILQ_REMOVE_HEAD(&all->answered, in_answered);
            /* libnbd returns ENOTCONN when the connection ends. The command stays in its queue. */
            if (command->error == ENOTCONN || command->error == ESHUTDOWN)
                all->server_leaving = true;
            else
                finish(all, command);
        }
        end_foregone(all);
        if (all->handle && !all->server_leaving && !all->failure)
            send_what_fits(all);
    } while (!STAILQ_EMPTY(&all->answered));
}

void hr_nbd_commands_expire(hr_nbd_commands *all, uint64_t time, int status) {
    for (hr_nbd_queue *queue = all->queues; queue <= &all->queues[HR_IO_FLUSH]; ++queue) {
        for (hr_nbd_command *sent = TAILQ_FIRST(&queue->sent); sent;
             sent = TAILQ_NEXT(sent, in_queue))
            end_before(&sent->served, time, status);
        end_before(&queue->waiting, time, status);
    }
}

void hr_nbd_commands_disconnect(hr_nbd_commands *all) {
    hr_nbd_hang_up(all->handle);
    all->handle = NULL;
    STAILQ_INIT(&all->answered);
    for (hr_nbd_queue *queue = all->queues; queue <= &all->queues[HR_IO_FLUSH]; ++queue) {
        hr_io_queue again = {0};
        for (hr_nbd_command *sent = TAILQ_FIRST(&queue->sent), *next; sent; sent = next) {
            next = TAILQ_NEXT(sent, in_queue);
            for (hr_io *io; (io = hr_io_queue_pop(&sent->served));)
                hr_io_queue_push(&again, io);
            if (sent->step != STEP_REPLAY)
                free(sent);
        }
        for (hr_io *io; (io = hr_io_queue_pop(&queue->waiting));)
            hr_io_queue_push(&again, io);
        *queue = (hr_nbd_queue){.waiting = again};
        TAILQ_INIT(&queue->sent);
    }
    all->replay = STAILQ_FIRST(&all->kept);
    all->replaying = 0;
    all->server_leaving = false;
    if (all->flush_failure) /* Writes have not been kept since. */
        all->failure = -EIO;
}

void hr_nbd_commands_free(hr_nbd_commands *all) {
    release_kept(all, UINT64_MAX, false);
}
