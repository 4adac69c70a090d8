#include "backend/file/flush.h"

#include <errno.h>
#include <stdlib.h>

typedef struct hr_file_sync {
    hr_io sync;
    hr_io *request; /* NULL once it has been told that the call was never made */
    hr_flusher *flusher;
    struct hr_file_sync *older;
    uint64_t number;     /* from 1 */
    uint64_t overlapped; /* the newest flush that had started when this one ended; 0 until then */
} hr_file_sync;

void hr_flusher_init(hr_flusher *flusher, int (*confirm)(void *owner), void *owner) {
    *flusher = (hr_flusher){.lock = PTHREAD_MUTEX_INITIALIZER, .confirm = confirm, .owner = owner};
}

/* Removes the flushes whose outcome is known, and returns their requests. */
static hr_io_queue take_settled(hr_flusher *flusher) {
    uint64_t oldest_running = UINT64_MAX;
    for (const hr_file_sync *flush = flusher->flushes; flush; flush = flush->older)
        if (!flush->overlapped)
            oldest_running = flush->number;
    hr_io_queue settled = {0};
    for (hr_file_sync **link = &flusher->flushes; *link;) {
        hr_file_sync *flush = *link;
        if (!flush->overlapped || flush->overlapped >= oldest_running) {
            link = &flush->older;
            continue;
        }
        *link = flush->older;
        if (flush->request)
            hr_io_queue_push(&settled, flush->request);
        free(flush);
    }
    return settled;
}

static void finish_sync(hr_io *sync, int status) {
    hr_file_sync *flush = (hr_file_sync *)sync;
    hr_flusher *flusher = flush->flusher;
    hr_io *unserved = sync->unmade ? flush->request : NULL;
    if (!status && flusher->confirm)
        status = flusher->confirm(flusher->owner);
    pthread_mutex_lock(&flusher->lock);
    if (unserved)
        flush->request = NULL;
    else if (!flusher->failure)
        flusher->failure = status;
    int outcome = flusher->failure;
    flush->overlapped = flusher->started;
    hr_io_queue settled = take_settled(flusher);
    pthread_mutex_unlock(&flusher->lock);
    for (hr_io *request; (request = hr_io_queue_pop(&settled));)
        request->done(request, outcome);
    if (unserved)
        unserved->done(unserved, status);
}

void hr_flusher_start(hr_flusher *flusher, int descriptor, hr_io *io, hr_executor *executor) {
    hr_file_sync *flush = malloc(sizeof *flush);
    if (!flush) {
        io->done(io, -ENOMEM);
        return;
    }
    pthread_mutex_lock(&flusher->lock);
    *flush = (hr_file_sync){
        .sync = {.kind = HR_IO_FLUSH, .descriptor = descriptor, .done = finish_sync},
        .request = io,
        .flusher = flusher,
        .older = flusher->flushes,
        .number = ++flusher->started,
    };
    flusher->flushes = flush;
    pthread_mutex_unlock(&flusher->lock);
    hr_executor_start(executor, &flush->sync);
}
