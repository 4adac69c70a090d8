#include "backend/nbd/dial.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "headrace/headrace.h"

enum {
    POLL_MS = 20, /* between looks at whether the attempt is still wanted */
    DROP_WAIT = HR_SECOND,
    FAREWELL_TIME = 200 * HR_MILLISECOND,
    LONGEST_COMMAND = 2 << 20,
    LARGEST_BLOCK = 64 * 1024 /* the protocol's limit */
};

struct hr_nbd_dial {
    pthread_t thread;
    atomic_bool dropped;
    atomic_int owners; /* the thread and the caller */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int status; /* The lock guards this, and what follows once it is not -EINPROGRESS. */
    struct nbd_handle *handle;
    bool is_first;
    bool writable;
    uint8_t *blocks; /* that hold the witnesses; freed once no read can fill them */
    int read_errors[HR_NBD_WITNESSES];
    char message[HR_MESSAGE_BYTES];
    hr_nbd_address address;
    hr_nbd_identity identity;
};

/* The protocol wants a request to disconnect from whoever can still send one. And a server that
 * admits one client must have let this one go before the next connection. */
static void take_leave(struct nbd_handle *handle) {
    uint64_t deadline = hr_now() + FAREWELL_TIME;
    if (hr_libnbd.aio_disconnect(handle, 0) != 0)
        return;
    while (!hr_nbd_has_ended(handle) && hr_now() < deadline &&
           hr_libnbd.poll(handle, POLL_MS) >= 0) {
    }
}

void hr_nbd_hang_up(struct nbd_handle *handle) {
    if (!handle)
        return;
    /* Under TLS, closing may write to the socket, which must not kill the program. */
    sigset_t broken_pipe;
    sigset_t before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    take_leave(handle);
    /* A forked child may hold the socket too. */
    int socket = hr_libnbd.aio_get_fd(handle);
    if (socket >= 0)
        shutdown(socket, SHUT_RDWR);
    hr_libnbd.close(handle);
    if (!sigismember(&before, SIGPIPE))
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* The error of this thread's last call to libnbd. */
static int failure(const hr_nbd_dial *dial) {
    const char *text = hr_libnbd.get_error();
    int error = hr_libnbd.get_errno();
    text = text ? text : "the server closed the connection";
    const char *after_call = strstr(text, ": ");
    if (strncmp(text, "nbd_", strlen("nbd_")) == 0 && after_call)
        text = after_call + strlen(": ");
    if (strstr(text, "PSK file") || strstr(text, "gnutls_psk_set"))
        return hr_set_error(-EACCES, "the file that tls-psk-file names has no line USER:HEX-KEY "
                                     "for the user that the URI names before an @");
    if (strstr(text, "gnutls_"))
        return hr_set_error(-EACCES, "TLS failed, so %s may be wrong (%s)",
                            *dial->address.key_file ? "the key or its user" : "a certificate",
                            text);
    return hr_set_error(error && error != EINPROGRESS ? -error : -ECONNABORTED, "%s", text);
}

/* Where libnbd would silently trust more than was asked, this refuses. */
static int check_tls(const hr_nbd_address *address) {
    char authority[sizeof address->certificates + sizeof "/ca-cert.pem"];
    snprintf(authority, sizeof authority, "%s/ca-cert.pem", address->certificates);
    if (*address->key_file && access(address->key_file, R_OK) != 0)
        return hr_set_error(-errno, "cannot read the file that tls-psk-file names: %s",
                            strerror(errno));
    if (*address->certificates && access(authority, R_OK) != 0)
        return hr_set_error(-errno,
                            "cannot read ca-cert.pem in the folder that tls-certificates names: %s",
                            strerror(errno));
    if (hr_libnbd.set_tls_hostname)
        return 0;
    if (*address->tls_hostname)
        return hr_set_error(-ENOTSUP, "tls-hostname needs libnbd 1.22 or later");
    if (!*address->key_file && address->verify_peer &&
        (*address->socket || !*address->certificates))
        return hr_set_error(-ENOTSUP,
                            "before 1.22, libnbd may not check the server's certificate except "
                            "over TCP with tls-certificates. Use those, or tls-psk-file, or say "
                            "tls-verify-peer=false");
    return 0;
}

static bool set_tls(struct nbd_handle *handle, const hr_nbd_address *address) {
    const struct {
        int (*set)(struct nbd_handle *handle, const char *text);
        const char *text;
    } settings[] = {{hr_libnbd.set_tls_username, address->user},
                    {hr_libnbd.set_tls_psk_file, address->key_file},
                    {hr_libnbd.set_tls_certificates, address->certificates},
                    {hr_libnbd.set_tls_hostname, address->tls_hostname}};
    for (size_t i = 0; i < sizeof settings / sizeof *settings; ++i)
        if (*settings[i].text && settings[i].set(handle, settings[i].text) != 0)
            return false;
    return hr_libnbd.set_tls(handle, LIBNBD_TLS_REQUIRE) == 0 &&
           hr_libnbd.set_tls_verify_peer(handle, address->verify_peer) == 0;
}

static bool configure(struct nbd_handle *handle, const hr_nbd_address *address) {
    /* A simple reply fills its whole buffer, which then need not be cleared first. */
    return hr_libnbd.set_request_structured_replies(handle, false) == 0 &&
           (!hr_libnbd.set_pread_initialize ||
            hr_libnbd.set_pread_initialize(handle, false) == 0) &&
           hr_libnbd.set_full_info(handle, true) == 0 &&
           hr_libnbd.set_export_name(handle, address->export_name) == 0 &&
           (!address->tls || set_tls(handle, address));
}

/* A path that is too long for a socket address is reached through a descriptor. */
static int connect_locally(const hr_nbd_dial *dial) {
    const char *path = dial->address.socket;
    char way[HR_NBD_SOCKET_BYTES];
    int place = -1;
    if (strlen(path) >= sizeof way) {
        if ((place = open(path, O_PATH | O_CLOEXEC)) < 0)
            return hr_set_error(-errno, "cannot find the socket: %s", strerror(errno));
        snprintf(way, sizeof way, "/proc/self/fd/%d", place);
        path = way;
    }
    int status = hr_libnbd.aio_connect_unix(dial->handle, path) == 0 ? 0 : failure(dial);
    if (place >= 0)
        close(place);
    return status;
}

static int begin(const hr_nbd_dial *dial) {
    const hr_nbd_address *address = &dial->address;
    if (!dial->handle || !configure(dial->handle, address))
        return failure(dial);
    if (*address->socket)
        return connect_locally(dial);
    return hr_libnbd.aio_connect_tcp(dial->handle, address->host, address->port) == 0
               ? 0
               : failure(dial);
}

static int poll_while(const hr_nbd_dial *dial, int (*busy)(struct nbd_handle *handle)) {
    while (busy(dial->handle) > 0) {
        if (atomic_load_explicit(&dial->dropped, memory_order_relaxed))
            return -ECANCELED;
        if (hr_libnbd.poll(dial->handle, POLL_MS) < 0)
            return failure(dial);
    }
    return hr_nbd_has_ended(dial->handle)
               ? hr_set_error(-ECONNABORTED, "the server closed the connection")
               : 0;
}

static int read_traits(const hr_nbd_dial *dial, hr_nbd_traits *traits) {
    struct nbd_handle *handle = dial->handle;
    int64_t bytes = hr_libnbd.get_size(handle);
    if (bytes < 0)
        return failure(dial);
    int64_t minimum = hr_libnbd.get_block_size(handle, LIBNBD_SIZE_MINIMUM);
    int64_t maximum = hr_libnbd.get_block_size(handle, LIBNBD_SIZE_MAXIMUM);
    minimum = MAX(minimum, 1);
    maximum = maximum > 0 ? MIN(maximum, LONGEST_COMMAND) : LONGEST_COMMAND;
    if (minimum > LARGEST_BLOCK || minimum & (minimum - 1) || maximum < minimum)
        return hr_set_error(-EPROTO, "the server's limits on block size are not valid");
    char *description = hr_libnbd.get_export_description(handle);
    *traits = (hr_nbd_traits){.bytes = (uint64_t)bytes,
                              .description = hr_nbd_hash(0, description ? description : ""),
                              .min_bytes = (uint32_t)minimum,
                              .max_bytes = (uint32_t)(maximum - maximum % minimum),
                              .read_only = hr_libnbd.is_read_only(handle) != 0,
                              .can_flush = hr_libnbd.can_flush(handle) > 0,
                              .can_force = hr_libnbd.can_fua(handle) > 0};
    free(description);
    return 0;
}

static int record_read(void *first_error, int *error) {
    if (*error)
        *(int *)first_error = *error;
    return 1;
}

/* Starts to read the blocks around a witness, and returns where its known part will lie. */
static const uint8_t *call_witness(hr_nbd_dial *dial, uint32_t index, uint8_t *blocks) {
    const hr_nbd_traits *traits = &dial->identity.traits;
    const hr_nbd_witness *witness = &dial->identity.witnesses[index];
    uint64_t skipped = (witness->offset + witness->from) % traits->min_bytes;
    uint64_t start = witness->offset + witness->from - skipped;
    uint64_t bytes = roundup(skipped + witness->to - witness->from, traits->min_bytes);
    nbd_completion_callback callback = {record_read, &dial->read_errors[index], NULL};
    for (uint64_t at = 0; at < bytes; at += traits->max_bytes)
        if (hr_libnbd.aio_pread(dial->handle, blocks + at, MIN(traits->max_bytes, bytes - at),
                                start + at, callback, 0) < 0)
            dial->read_errors[index] = EIO;
    return blocks + skipped;
}

/* The first connection learns the witnesses that it can read, and later ones must repeat them. */
static int hear_witnesses(hr_nbd_dial *dial) {
    size_t room = HR_NBD_WITNESS_BYTES + 2 * (size_t)dial->identity.traits.min_bytes;
    const uint8_t *heard[HR_NBD_WITNESSES] = {0};
    if (!(dial->blocks = malloc(HR_NBD_WITNESSES * room)))
        return hr_set_error(-ENOMEM, "out of memory");
    for (uint32_t i = 0; i < HR_NBD_WITNESSES; ++i)
        if (dial->identity.witnesses[i].to)
            heard[i] = call_witness(dial, i, dial->blocks + i * room);
    int status = poll_while(dial, hr_libnbd.aio_in_flight);
    for (uint32_t i = 0; i < HR_NBD_WITNESSES && !status; ++i) {
        hr_nbd_witness *witness = &dial->identity.witnesses[i];
        uint8_t *known = witness->content + witness->from;
        if (!heard[i])
            continue;
        if (dial->is_first && dial->read_errors[i])
            witness->to = 0;
        else if (dial->is_first)
            memcpy(known, heard[i], witness->to);
        else if (dial->read_errors[i])
            status = hr_set_error(-EIO, "the export cannot be read");
        else if (memcmp(known, heard[i], witness->to - witness->from) != 0)
            status = hr_set_error(-ESTALE, "the export at that address holds other data");
    }
    return status;
}

static int make_connection(hr_nbd_dial *dial) {
    int status = dial->address.tls ? check_tls(&dial->address) : 0;
    if (status)
        return status;
    dial->handle = hr_libnbd.create();
    hr_nbd_traits traits = {0};
    if ((status = begin(dial)) || (status = poll_while(dial, hr_libnbd.aio_is_connecting)) ||
        (status = read_traits(dial, &traits)))
        return status;
    if (dial->is_first) {
        dial->identity.traits = traits;
        hr_nbd_identity_spread(&dial->identity);
    } else if (!hr_nbd_traits_agree(&dial->identity.traits, &traits, dial->writable)) {
        return hr_set_error(
            -ESTALE, "the export at that address has another size, description, limit or ability");
    }
    return hear_witnesses(dial);
}

static void let_go(hr_nbd_dial *dial) {
    /* The first owner's release pairs with the second's acquire. */
    if (atomic_fetch_sub_explicit(&dial->owners, 1, memory_order_acq_rel) != 1)
        return;
    hr_nbd_hang_up(dial->handle);
    free(dial->blocks);
    pthread_cond_destroy(&dial->changed);
    pthread_mutex_destroy(&dial->lock);
    free(dial);
}

static void *run_dial(void *argument) {
    hr_nbd_dial *dial = argument;
    int status = make_connection(dial);
    snprintf(dial->message, sizeof dial->message, "%s", hr_last_error());
    pthread_mutex_lock(&dial->lock);
    dial->status = status;
    pthread_cond_signal(&dial->changed);
    pthread_mutex_unlock(&dial->lock);
    let_go(dial);
    return NULL;
}

int hr_nbd_dial_start(const hr_nbd_address *address, const hr_nbd_identity *known, bool writable,
                      hr_nbd_dial **dial) {
    hr_nbd_dial *made = calloc(1, sizeof *made);
    if (!made)
        return hr_set_error(-ENOMEM, "out of memory");
    made->address = *address;
    if (known)
        made->identity = *known;
    made->is_first = !known;
    made->writable = writable;
    made->status = -EINPROGRESS;
    atomic_init(&made->owners, 2);
    pthread_mutex_init(&made->lock, NULL);
    hr_condition_init(&made->changed);
    if (hr_thread_start(&made->thread, "hr-nbd-dial", run_dial, made) == 0) {
        *dial = made;
        return 0;
    }
    atomic_store_explicit(&made->owners, 1, memory_order_relaxed);
    let_go(made);
    return -ENOMEM; /* not -EAGAIN, which a busy server returns too */
}

int hr_nbd_dial_take(hr_nbd_dial *dial, uint64_t wait, struct nbd_handle **handle,
                     hr_nbd_identity *identity) {
    uint64_t deadline = hr_now() + wait;
    pthread_mutex_lock(&dial->lock);
    while (dial->status == -EINPROGRESS && wait &&
           hr_condition_wait_until(&dial->changed, &dial->lock, deadline)) {
    }
    int status = dial->status;
    if (!status) {
        *handle = dial->handle;
        dial->handle = NULL;
        if (identity)
            *identity = dial->identity;
    } else if (status != -EINPROGRESS) {
        hr_set_error(status, "%s", dial->message);
    }
    pthread_mutex_unlock(&dial->lock);
    return status;
}

void hr_nbd_dial_drop(hr_nbd_dial *dial) {
    if (!dial)
        return;
    atomic_store_explicit(&dial->dropped, true, memory_order_relaxed);
    hr_thread_join_by(dial->thread, hr_now() + DROP_WAIT);
    let_go(dial);
}
