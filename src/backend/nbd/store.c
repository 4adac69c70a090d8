/* The back end for an NBD export: opening it, and handing operations to its thread. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "backend/nbd/export.h"
#include "backend/nbd/writer_lock.h"
#include "backend/opening.h"
#include "base/clock.h"
#include "base/thread.h"

/* Under the lock, since the operation may complete, and the export close, as soon as it is freed.
 */
static void wake_and_unlock(hr_nbd_export *export) {
    if (export->asleep)
        eventfd_write(export->wake, 1);
    export->asleep = false;
    pthread_mutex_unlock(&export->lock);
}

static void start_export(hr_backend *backend, hr_io *io, hr_executor *executor) {
    (void)executor;
    hr_nbd_export *export = (hr_nbd_export *)backend;
    if (io->kind != HR_IO_READ && !export->writable) {
        io->done(io, io->kind == HR_IO_WRITE ? -EROFS : 0);
    } else if (io->kind != HR_IO_FLUSH && !io->bytes) {
        io->done(io, 0);
    } else {
        pthread_mutex_lock(&export->lock);
        hr_io_queue_push(&export->mail.operations, io);
        wake_and_unlock(export);
    }
}

static void abort_export(hr_backend *backend) {
    hr_nbd_export *export = (hr_nbd_export *)backend;
    pthread_mutex_lock(&export->lock);
    export->mail.aborted = true;
    wake_and_unlock(export);
}

static int resize_export(hr_backend *backend, uint64_t bytes) {
    (void)bytes;
    const hr_nbd_export *export = (hr_nbd_export *)backend;
    return hr_set_error(export->writable ? -ENOTSUP : -EROFS,
                        "cannot resize '%s': an NBD export is a block device",
                        export->address.shown);
}

static void diagnose_export(hr_backend *backend, char *text, size_t size) {
    hr_nbd_export *export = (hr_nbd_export *)backend;
    const char *cause = atomic_load_explicit(&export->commands.cause, memory_order_relaxed);
    pthread_mutex_lock(&export->lock);
    snprintf(text, size, "%s%s", cause ? cause : export->outage,
             cause ? "; open the store again, and repeat the writes since its last good flush"
                   : "");
    pthread_mutex_unlock(&export->lock);
}

static void free_export(hr_nbd_export *export) {
    hr_nbd_unlock(export->writer_lock);
    if (export->wake >= 0)
        close(export->wake);
    pthread_mutex_destroy(&export->lock);
    free(export);
}

static void close_export(hr_backend *backend) {
    hr_nbd_export *export = (hr_nbd_export *)backend;
    pthread_mutex_lock(&export->lock);
    export->mail.closing = true;
    wake_and_unlock(export);
    pthread_join(export->thread, NULL);
    free_export(export);
}

static int connect_export(hr_nbd_export *export) {
    const hr_nbd_address *address = &export->address;
    hr_nbd_dial *dial = NULL;
    int status = hr_nbd_dial_start(address, NULL, export->writable, &dial);
    if (!status)
        status = hr_nbd_dial_take(dial, address->timeout, &export->commands.handle,
                                  &export->commands.identity);
    hr_nbd_dial_drop(dial);
    if (status != -EINPROGRESS)
        return status;
    return hr_set_error(-ETIMEDOUT,
                        "the server did not answer within %" PRIu64
                        " ms; one that admits a single client may be busy with another",
                        address->timeout / HR_MILLISECOND);
}

static int claim_for_writing(hr_nbd_export *export, uint64_t place) {
    const hr_nbd_traits *traits = &export->commands.identity.traits;
    if (traits->read_only)
        return hr_set_error(-EROFS, "the export is read-only");
    if (!traits->can_flush && !traits->can_force && !export->address.write_through)
        return hr_set_error(-ENOTSUP,
                            "the server cannot flush, so no write is known to be durable; if it "
                            "has no cache that a crash would lose, add x-write-through=true");
    export->writer_lock = hr_nbd_lock(place, export->shares_writing);
    if (export->writer_lock == -EBUSY)
        return hr_set_error(-EBUSY, "another writer on this host has it open");
    return 0;
}

static int claim(hr_nbd_export *export, hr_opening *opening) {
    uint64_t place = hr_nbd_place(&export->address, hr_libnbd.aio_get_fd(export->commands.handle));
    /* No file is on device 0. */
    struct stat as_file = {.st_mode = S_IFSOCK, .st_ino = place};
    int status = hr_opening_add_file(opening, export->address.shown, &as_file, false);
    return status || !export->writable ? status : claim_for_writing(export, place);
}

static void describe(hr_nbd_export *export) {
    const hr_nbd_address *address = &export->address;
    const hr_nbd_traits *traits = &export->commands.identity.traits;
    hr_backend *backend = &export->backend;
    backend->bytes = hr_nbd_usable_bytes(traits);
    backend->path = HR_PATH_NBD;
    backend->descriptor = -1;
    hr_explain(backend, "NBD over %s, %s", *address->socket ? "a Unix socket" : "TCP",
               !address->tls          ? "not encrypted"
               : *address->key_file   ? "with TLS and a pre-shared key"
               : address->verify_peer ? "with TLS and a checked certificate"
                                      : "with TLS, but the server's certificate is not checked");
    if (traits->min_bytes > 1)
        hr_explain(backend, "; the server takes whole blocks of %u bytes", traits->min_bytes);
    if (backend->bytes < traits->bytes)
        hr_explain(backend, ", which leaves its last %" PRIu64 " bytes out of reach",
                   traits->bytes - backend->bytes);
    if (export->writable && !traits->can_flush)
        hr_explain(backend, "; the server cannot flush, so each write is %s",
                   traits->can_force ? "forced to its drive" : "taken to be durable, as asked");
    if (export->writable && export->writer_lock < 0)
        hr_explain(backend, "; this system has no lock to keep a second writer out");
}

int hr_open_nbd(hr_opening *opening, const char *name, const hr_backend_request *request,
                hr_backend **backend) {
    static const hr_backend_operations operations = {.start = start_export,
                                                     .abort = abort_export,
                                                     .resize = resize_export,
                                                     .close = close_export,
                                                     .diagnose = diagnose_export};
    hr_nbd_export *export = calloc(1, sizeof *export);
    if (!export)
        return hr_set_error(-ENOMEM, "no memory for an NBD export");
    export->backend.operations = &operations;
    export->writable = request->flags & HR_WRITE;
    export->shares_writing = request->sharer_id != 0;
    export->writer_lock = export->wake = -1;
    pthread_mutex_init(&export->lock, NULL);
    hr_nbd_commands_init(&export->commands);
    export->commands.fence = request->fence;
    int status = hr_nbd_parse(name, &export->address);
    if (status) {
        free_export(export);
        return status;
    }
    if ((export->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        status = hr_set_error(-errno, "%s", strerror(errno));
    if (!status && !(status = hr_libnbd_load()) && !(status = connect_export(export)) &&
        !(status = claim(export, opening))) {
        describe(export);
        status = hr_thread_start(&export->thread, "hr-nbd", hr_nbd_poll, export) ? -ENOMEM : 0;
    }
    if (!status) {
        *backend = &export->backend;
        return 0;
    }
    hr_set_error(status, "cannot open '%s': %s", export->address.shown, hr_last_error());
    hr_nbd_hang_up(export->commands.handle);
    free_export(export);
    return status;
}
