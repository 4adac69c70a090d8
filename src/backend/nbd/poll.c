#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "backend/nbd/export.h"
#include "base/clock.h"

enum {
    TICK = 10 * HR_MILLISECOND,
    LONGEST_STEP = 250 * HR_MILLISECOND,
    /* An abort comes when any store of the context is late, so what is merely running is spared. */
    ABORT_GRACE = 500 * HR_MILLISECOND,
    SHORTEST_PAUSE = 10 * HR_MILLISECOND, /* between attempts to connect */
    LONGEST_PAUSE = 500 * HR_MILLISECOND,
    KEEPALIVE_SECONDS = 10,
    KEEPALIVE_PROBES = 3
};

/* Times are on the polling thread's clock, which stands still while the process is stopped. */
typedef struct poller {
    hr_nbd_export *export;
    hr_nbd_commands *commands;
    uint64_t clock;
    uint64_t real_time; /* when the clock was last moved */
    uint64_t checked_at;
    uint64_t aborted_at;
    uint64_t answers;
    uint64_t heard_at; /* when the server last answered, or had nothing to answer */
    uint64_t lost_at;
    uint64_t dial_at; /* when the next attempt is due, or when this one began */
    uint64_t pause;
    hr_nbd_dial *dial;
    unsigned transit_ms; /* the fence's, as this connection has it */
    bool impostor;       /* The last attempt found another export. */
} poller;

static uint64_t ago(const poller *self, uint64_t time) {
    return self->clock > time ? self->clock - time : 0;
}

/* Without this, a host that vanishes while it holds commands would never be missed. */
static void keep_alive(poller *self) {
    static const int settings[][3] = {{SOL_SOCKET, SO_KEEPALIVE, 1},
                                      {IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS},
                                      {IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS},
                                      {IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES}};
    int socket = hr_libnbd.aio_get_fd(self->commands->handle);
    for (size_t i = 0; *self->export->address.host && i < sizeof settings / sizeof *settings; ++i)
        setsockopt(socket, settings[i][0], settings[i][1], &settings[i][2], sizeof(int));
    self->transit_ms = 0;
}

/* The kernel would go on sending for minutes, even while this process is stopped. */
static void limit_transit(poller *self) {
    const hr_nbd_commands *commands = self->commands;
    if (!commands->fence || !commands->handle || !*self->export->address.host)
        return;
    unsigned wanted =
        atomic_load_explicit(&commands->fence->limit->transit_ms, memory_order_relaxed);
    if (wanted != self->transit_ms)
        setsockopt(hr_libnbd.aio_get_fd(commands->handle), IPPROTO_TCP, TCP_USER_TIMEOUT, &wanted,
                   sizeof wanted);
    self->transit_ms = wanted;
}

static void set_outage(const poller *self, const char *text, const char *cause) {
    hr_nbd_export *export = self->export;
    pthread_mutex_lock(&export->lock);
    snprintf(export->outage, sizeof export->outage, "%s%s", text, cause);
    pthread_mutex_unlock(&export->lock);
}

static void schedule_dial(poller *self) {
    self->dial_at = self->clock + self->pause;
    self->pause = MIN(MAX(2 * self->pause, SHORTEST_PAUSE), LONGEST_PAUSE);
}

static void reconnect(poller *self) {
    const hr_nbd_export *export = self->export;
    int status = -EINPROGRESS;
    if (self->dial) {
        status = hr_nbd_dial_take(self->dial, 0, &self->commands->handle, NULL);
        if (status == -EINPROGRESS && self->dial_at < ago(self, export->address.timeout))
            status = hr_set_error(-ETIMEDOUT, "the server does not answer");
    } else if (self->clock >= self->dial_at) {
        self->dial_at = self->clock;
        if (hr_nbd_dial_start(&export->address, &self->commands->identity, export->writable,
                              &self->dial))
            status = -ENOMEM;
    }
    if (status == -EINPROGRESS)
        return;
    hr_nbd_dial_drop(self->dial);
    self->dial = NULL;
    self->impostor = status == -ESTALE;
    self->heard_at = self->clock;
    if (status) {
        set_outage(self, "the connection was lost, and a new one failed: ", hr_last_error());
        schedule_dial(self);
    } else {
        set_outage(self, "", "");
        keep_alive(self);
    }
}

static bool is_spent(const poller *self) {
    const hr_nbd_commands *commands = self->commands;
    if (hr_nbd_has_ended(commands->handle) ||
        (commands->server_leaving && hr_libnbd.aio_in_flight(commands->handle) <= 0))
        return true;
    /* A silent server that holds a write may yet carry it out. Only its answer, on this connection,
     * says when newer data is safe from it. And a slow flush would only start afresh. */
    return self->heard_at < ago(self, self->export->address.timeout) &&
           commands->queues[HR_IO_READ].count == hr_nbd_unanswered(commands);
}

static void check_connection(poller *self) {
    hr_nbd_commands *commands = self->commands;
    if (self->answers != commands->answers || !hr_nbd_unanswered(commands))
        self->heard_at = self->clock;
    if (self->answers != commands->answers)
        self->pause = 0;
    self->answers = commands->answers;
    if (!commands->handle || !is_spent(self))
        return;
    set_outage(self, "the connection was lost", "");
    hr_nbd_commands_disconnect(commands);
    hr_nbd_commands_advance(commands);
    self->lost_at = self->clock;
    schedule_dial(self);
}

static void check_deadlines(poller *self) {
    const hr_nbd_address *address = &self->export->address;
    if (self->clock - self->checked_at >= TICK) {
        self->checked_at = self->clock;
        uint64_t aborted = MIN(self->aborted_at, ago(self, ABORT_GRACE));
        hr_nbd_commands_expire(self->commands, MAX(ago(self, address->timeout), aborted),
                               -ETIMEDOUT);
    }
    if (!self->commands->handle && self->lost_at <= ago(self, address->reconnect_time))
        hr_nbd_commands_expire(self->commands, UINT64_MAX, self->impostor ? -ESTALE : -ENOTCONN);
}

/* Returns false once the export is closing. */
static bool read_mail(poller *self) {
    hr_nbd_export *export = self->export;
    uint64_t now = hr_now();
    self->clock += MIN(now - self->real_time, LONGEST_STEP) + 1;
    self->real_time = now;
    pthread_mutex_lock(&export->lock);
    hr_nbd_mail mail = export->mail;
    export->mail = (hr_nbd_mail){0};
    export->asleep = false;
    pthread_mutex_unlock(&export->lock);
    for (hr_io *io; (io = hr_io_queue_pop(&mail.operations));) {
        io->due = self->clock;
        hr_nbd_commands_add(self->commands, io);
    }
    if (mail.aborted)
        self->aborted_at = self->clock + 1;
    if (!hr_nbd_unanswered(self->commands))
        self->heard_at = self->clock;
    return !mail.closing;
}

static int milliseconds_to_sleep(const poller *self) {
    const hr_nbd_commands *commands = self->commands;
    if (self->dial || hr_nbd_unanswered(commands) || hr_nbd_any_waiting(commands))
        return TICK / HR_MILLISECOND;
    if (commands->handle || commands->failure)
        return -1;
    return (int)(MIN(self->dial_at - MIN(self->clock, self->dial_at), LONGEST_STEP) /
                 HR_MILLISECOND) +
           1;
}

static void wait_and_transfer(const poller *self) {
    hr_nbd_export *export = self->export;
    struct nbd_handle *handle = self->commands->handle;
    unsigned direction = handle ? hr_libnbd.aio_get_direction(handle) : 0;
    bool reads = direction & LIBNBD_AIO_DIRECTION_READ;
    bool writes = direction & LIBNBD_AIO_DIRECTION_WRITE;
    struct pollfd watched[] = {{export->wake, POLLIN, 0},
                               {direction ? hr_libnbd.aio_get_fd(handle) : -1,
                                (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0)), 0}};
    pthread_mutex_lock(&export->lock);
    const hr_nbd_mail *mail = &export->mail;
    bool idle = export->asleep = !mail->operations.first && !mail->aborted && !mail->closing;
    pthread_mutex_unlock(&export->lock);
    if (poll(watched, 2, idle ? milliseconds_to_sleep(self) : 0) <= 0)
        return;
    eventfd_t count = 0;
    if (watched[0].revents)
        eventfd_read(export->wake, &count);
    if (hr_nbd_commands_enforce_fence(self->commands))
        return;
    /* A failure shows in the handle's state, and in its commands' answers. */
    if (reads && watched[1].revents & ~POLLOUT)
        hr_libnbd.aio_notify_read(handle);
    else if (watched[1].revents)
        hr_libnbd.aio_notify_write(handle);
}

void *hr_nbd_poll(void *export) {
    poller self = {.export = export, .real_time = hr_now()};
    hr_nbd_commands *commands = self.commands = &self.export->commands;
    keep_alive(&self);
    while (read_mail(&self)) {
        if (!commands->handle && !commands->failure)
            reconnect(&self);
        limit_transit(&self);
        hr_nbd_commands_advance(commands);
        check_connection(&self);
        check_deadlines(&self);
        wait_and_transfer(&self);
    }
    hr_nbd_dial_drop(self.dial);
    hr_nbd_commands_expire(commands, UINT64_MAX, -ECANCELED);
    hr_nbd_commands_disconnect(commands);
    hr_nbd_commands_free(commands);
    return NULL;
}
