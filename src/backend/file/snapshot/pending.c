/* Reading a whole file for its digest, and finishing the digests that are pending. No write of ours
 * reaches the file meanwhile, so what was read is the snapshot if the stamp is still the same.
 *
 * A large file needs no such read if it had the newest snapshot's stamp at opening, or the store
 * has since taken or restored one: its digest then follows from the last. Deleting the newest
 * snapshot ends that, as does invalidating. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "backend/file/page_cache.h"
#include "backend/file/snapshot/digest.h"
#include "backend/file/snapshot/history.h"
#include "base/host.h"
#include "base/workers.h"

enum {
    CHUNK_BYTES = 8 * HR_LARGEST_UNIT,
    MAX_HELPERS = 7,
    STEP_TIME = 50 * HR_MILLISECOND /* for which a step keeps the lock from others */
};

typedef struct reading {
    const hr_history *history;
    const hr_units *set;
    int direct; /* a descriptor with O_DIRECT, or negative */
    uint64_t deadline;
    pthread_mutex_t lock; /* for the rest */
    uint64_t next;
    uint64_t digest;
    int status;
} reading;

/* Skips holes. Returns false when the step is over. */
static bool take_chunk(reading *work, hr_stretch *chunk) {
    uint64_t file_bytes = work->set->file_bytes;
    if (work->status || work->next == file_bytes)
        return false;
    off_t data = lseek(work->history->reader, (off_t)work->next, SEEK_DATA);
    if ((data < 0 && errno == ENXIO) ||
        (data < 0 ? work->next : (uint64_t)data) >= work->set->part.end) {
        work->next = file_bytes;
        return false;
    }
    chunk->start = data < 0 ? work->next : (uint64_t)(data - data % HR_LARGEST_UNIT);
    work->next = chunk->end = MIN(chunk->start + CHUNK_BYTES, file_bytes);
    return true;
}

/* What the page cache lacks is read past it, so that it pushes nothing out. */
static int read_chunk(const reading *work, hr_stretch chunk, char *buffer) {
    int reader = work->history->reader;
    uint64_t bytes = chunk.end - chunk.start;
    if (work->direct >= 0 && hr_page_cache_read(reader, buffer, 1, chunk.end - 1) != 1 &&
        pread(work->direct, buffer, CHUNK_BYTES, (off_t)chunk.start) >= (ssize_t)bytes)
        return 0;
    return hr_read_all(reader, buffer, bytes, chunk.start);
}

static void *digest_chunks(void *argument) {
    reading *work = argument;
    char *buffer = aligned_alloc(HR_MAX_ALIGNMENT, CHUNK_BYTES);
    bool in_time = true;
    pthread_mutex_lock(&work->lock);
    for (hr_stretch chunk; in_time && take_chunk(work, &chunk);) {
        pthread_mutex_unlock(&work->lock);
        int status = buffer ? read_chunk(work, chunk, buffer) : -ENOMEM;
        uint64_t digest = status ? 0 : hr_digest_memory(work->set, false, chunk, buffer);
        in_time = hr_now() < work->deadline;
        pthread_mutex_lock(&work->lock);
        work->digest += digest;
        work->status = work->status ? work->status : status;
    }
    pthread_mutex_unlock(&work->lock);
    free(buffer);
    return NULL;
}

int hr_history_read_on(const hr_history *history, const hr_units *set, uint64_t deadline,
                       hr_log *log) {
    reading work = {.history = history,
                    .set = set,
                    .direct = hr_file_reopen(history->file, O_RDONLY | O_DIRECT),
                    .deadline = deadline,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .next =
                        MAX(log->known_bytes, set->part.start / HR_LARGEST_UNIT * HR_LARGEST_UNIT),
                    .digest = log->known_digest};
    hr_workers_run("hr-digest", MIN(hr_core_count() / 2, MAX_HELPERS), digest_chunks, digest_chunks,
                   &work);
    if (work.direct >= 0)
        close(work.direct);
    if (work.status)
        return hr_file_error(-work.status, "read", history->file->name);
    log->known_bytes = work.next;
    log->known_digest = work.digest;
    return 0;
}

bool hr_history_is_pending(const hr_history *history) {
    return history->newest.header.pending && !history->newest.abandoned;
}

static int complete(hr_log *log, const hr_log *newest) {
    log->header.digest = newest->known_digest + newest->logged_digest;
    log->header.pending = 0;
    int status = hr_log_seal(log);
    log->header.pending = status != 0;
    return status;
}

/* Snapshots with one stamp have one digest. The newest comes last, so that after a crash the next
 * writer finds that there is more to do. */
static int complete_all(hr_history *history) {
    hr_log *newest = &history->newest;
    hr_log_numbers numbers;
    int status = hr_log_folder_list(&history->folder, &numbers);
    for (size_t i = 0; !status && i < numbers.count; ++i) {
        hr_log log;
        int unusable = hr_log_reopen(&history->folder, numbers.each[i], &log);
        bool is_same = !unusable && log.header.stamp == newest->header.stamp &&
                       log.header.number != newest->header.number;
        status = is_same ? complete(&log, newest) : unusable == -EBADMSG ? 0 : unusable;
        hr_log_close(&log);
    }
    free(numbers.each);
    return status ? status : complete(newest, newest);
}

static int step(hr_history *history) {
    hr_log *log = &history->newest;
    int status = hr_history_read_on(history, &history->logged, hr_now() + STEP_TIME, log);
    log->abandoned = !hr_history_has_stamp(history, log->header.stamp);
    if (log->abandoned) {
        hr_history_forget_unlogged(history);
        return 0;
    }
    return status || log->known_bytes < history->logged.file_bytes ? status : complete_all(history);
}

int hr_history_step(hr_history *history) {
    int status = hr_history_is_pending(history) ? step(history) : 0;
    bool goes_on = !status && hr_history_is_pending(history);
    atomic_store_explicit(&history->progress, goes_on ? history->newest.known_bytes + 1 : 0,
                          memory_order_relaxed);
    return status;
}

int hr_history_finish(hr_history *history) {
    int status = 0;
    while (!status && hr_history_is_pending(history))
        status = hr_history_step(history);
    return status;
}
