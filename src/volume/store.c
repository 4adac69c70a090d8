/* A volume as a store: "vol:POOL#NAME". */
#include <semaphore.h>
#include <stdio.h>

#include "volume/buffer.h"
#include "volume/names.h"
#include "volume/read.h"

typedef struct volume_store {
    hr_backend backend;
    hr_pool *handle;
    hr_volume *volume;
} volume_store;

typedef struct last_flush {
    hr_io io;
    sem_t ended;
} last_flush;

static void start_volume(hr_backend *backend, hr_io *io, hr_executor *executor) {
    const volume_store *store = (volume_store *)backend;
    if (io->kind != HR_IO_READ && !store->handle->writable)
        io->done(io, io->kind == HR_IO_WRITE ? -EROFS : 0);
    else if (io->kind == HR_IO_FLUSH)
        hr_buffer_flush(store->volume, io);
    else if (!io->bytes)
        io->done(io, 0);
    else if (io->kind == HR_IO_READ)
        hr_read_start(store->volume, io, executor);
    else
        hr_buffer_write(store->volume, io);
}

static void diagnose_volume(hr_backend *backend, char *text, size_t size) {
    const hr_volume *volume = ((volume_store *)backend)->volume;
    hr_drives *pool = volume->pool;
    uint64_t suspects = hr_drives_suspects(pool);
    for (uint64_t at = 0; at < backend->bytes;
         at += (uint64_t)volume->stripe_bytes * volume->entry.extent_stripes) {
        hr_spot spot = hr_spot_of(volume, at / volume->stripe_bytes);
        for (uint32_t stale = hr_stale_pieces(&spot); stale;)
            suspects |= 1ULL << hr_piece_member(&spot, hr_take_bit(&stale));
    }
    if (atomic_load_explicit(&pool->frozen, memory_order_relaxed) == -ESTALE) {
        pthread_mutex_lock(&pool->lock);
        hr_copy_text(text, size, pool->frozen_message);
        pthread_mutex_unlock(&pool->lock);
    } else if (hr_volume_failure(volume) == -ESTALE) {
        snprintf(text, size, "another writer has changed the pool: open the volume again");
    } else if (suspects) {
        snprintf(text, size, "the volume can do without %u of its members, and has trouble with ",
                 volume->entry.parity);
        hr_drives_name_members(pool, suspects, text, size);
    }
}

static void end_last_flush(hr_io *io, int status) {
    (void)status;
    sem_post(&((last_flush *)io)->ended);
}

static void close_volume(hr_backend *backend) {
    volume_store *store = (volume_store *)backend;
    hr_volume *volume = store->volume;
    char message[HR_MESSAGE_BYTES];
    hr_copy_text(message, sizeof message, hr_last_error());
    if (store->handle->writable) {
        last_flush flush = {.io = {.kind = HR_IO_FLUSH, .done = end_last_flush}};
        sem_init(&flush.ended, 0, 0);
        hr_buffer_flush(volume, &flush.io);
        while (sem_wait(&flush.ended) != 0) {
        }
        sem_destroy(&flush.ended);
    }
    hr_turn_take(volume->pool);
    volume->has_writer &= !store->handle->writable;
    /* What is on the members is whole, unless a transaction was cut short. */
    if (!--volume->stores && !atomic_load_explicit(&volume->pool->frozen, memory_order_relaxed))
        atomic_store_explicit(&volume->failure, 0, memory_order_seq_cst);
    hr_turn_give(volume->pool);
    hr_pool_close(store->handle); /* If this fails, the next writer replays the journal. */
    hr_set_error(0, "%s", message);
    free(store);
}

static void describe(volume_store *store) {
    hr_backend *backend = &store->backend;
    const hr_volume *volume = store->volume;
    const hr_drives *pool = volume->pool;
    const hr_backend *example = NULL;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        const hr_backend *member = hr_link_at(pool, slot)->backend;
        if (member && (!example || member->path == HR_PATH_SIMULATED))
            example = member;
    }
    bool simulated = example && example->path == HR_PATH_SIMULATED;
    backend->path = simulated ? HR_PATH_SIMULATED : HR_PATH_VOLUME;
    char layout[HR_POOL_NAME_BYTES];
    uint64_t lacking = 0;
    hr_layout_text(&volume->entry, layout);
    uint32_t losses = hr_volume_losses(volume, &lacking);
    hr_explain(backend, "%s volume, %s, in a pool of %u member%s", layout,
               losses ? "degraded" : "healthy", pool->label.member_count,
               pool->label.member_count == 1 ? "" : "s");
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        if (lacking >> slot & 1)
            hr_explain(backend, "; without member %u", slot + 1);
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        const hr_link *link = hr_link_at(pool, slot);
        if (!example || link->backend != example)
            continue;
        char text[HR_EXPLANATION_BYTES];
        hr_copy_text(text, sizeof text, example->explanation);
        hr_name_hide(link->full, link->shown, text);
        hr_explain(backend, "; member %u: %s", slot + 1, text);
    }
}

static int claim_volume(volume_store *store, const char *name) {
    hr_volume *volume = store->volume = hr_volume_find(store->handle->drives, name);
    if (!volume)
        return -ENOENT;
    int status = hr_volume_check_available(volume);
    if (status || (status = hr_pool_usable(store->handle, store->handle->writable, "hr_open")))
        return status;
    if (store->handle->writable && volume->has_writer)
        return hr_set_error(-EBUSY, "cannot write to the volume '%s': another writer has it open",
                            name);
    volume->has_writer |= store->handle->writable;
    ++volume->stores;
    store->backend.bytes = volume->entry.bytes;
    describe(store);
    return 0;
}

int hr_volume_attach(hr_pool *handle, const char *name, hr_backend **backend) {
    static const hr_backend_operations operations = {
        .start = start_volume, .close = close_volume, .diagnose = diagnose_volume};
    volume_store *store = calloc(1, sizeof *store);
    if (!store)
        return hr_no_memory();
    store->backend.operations = &operations;
    store->backend.descriptor = -1;
    store->handle = handle;
    hr_turn_take(handle->drives);
    int status = claim_volume(store, name);
    hr_turn_give(handle->drives);
    if (status)
        free(store);
    else
        *backend = &store->backend;
    return status;
}

int hr_open_volume(hr_opening *opening, const char *name, const hr_backend_request *request,
                   hr_backend **backend) {
    (void)opening;
    char *path = NULL;
    const char *volume = NULL;
    int status = hr_name_split_volume(name, &path, &volume);
    if (status)
        return status;
    unsigned flags = request->flags & (HR_READ | HR_WRITE | HR_DIRECT | HR_BUFFERED);
    hr_pool *handle = NULL;
    status = hr_pool_open_with(path, flags, NULL, hr_backend_open, volume, &handle);
    free(path);
    if (status || !(status = hr_volume_attach(handle, volume, backend)))
        return status;
    char message[HR_MESSAGE_BYTES];
    hr_copy_text(message, sizeof message, hr_last_error());
    hr_pool_close(handle);
    return hr_set_error(status, "%s", message);
}
