/* Knowing what a file holds, without reading all of it each time. */
#include <errno.h>
#include <unistd.h>

#include "backend/file/snapshot/digest.h"
#include "backend/file/snapshot/history.h"
#include "base/clock.h"

enum {
    /* Reading so much takes about as long as waiting for a stamp, and leaves no doubt. */
    SMALL_FILE_BYTES = 64 << 20,
    STAMP_SLEEP = 5 * HR_MILLISECOND,
    STAMP_SLEEPS = 5
};

static bool is_small(const hr_history *history) {
    return history->logged.file_bytes <= SMALL_FILE_BYTES;
}

static uint64_t present_stamp(int descriptor) {
    struct stat now;
    if (fstat(descriptor, &now) != 0)
        return 0;
    now.st_mode = S_IFREG; /* A folder's times tell as well whether it has been moved or copied. */
    return hr_file_version(&now, 1);
}

static uint64_t await_stamp(const hr_history *history, int descriptor) {
    uint64_t stamp = 0;
    if (is_small(history) || history->file->in_memory || history->file->shared)
        return 0;
    for (int sleeps = 0; !(stamp = present_stamp(descriptor)) && sleeps < STAMP_SLEEPS; ++sleeps)
        hr_sleep(STAMP_SLEEP);
    return stamp;
}

/* After a sync, even a store through a mapping changes the file's times. That is not so in tmpfs,
 * and a server's times may be out of date. */
int hr_history_stamp(const hr_history *history, uint64_t *stamp) {
    *stamp = 0;
    if (fdatasync(history->reader) != 0)
        return hr_file_error(errno, "flush", history->file->name);
    *stamp = await_stamp(history, history->reader);
    return 0;
}

bool hr_history_has_stamp(const hr_history *history, uint64_t stamp) {
    return stamp && stamp == present_stamp(history->reader);
}

/* After only fdatasync(), a power cut could take the file's times back. */
void hr_history_record_ending(hr_history *history) {
    hr_log_header *header = &history->newest.header;
    if (fsync(history->reader) == 0 &&
        (header->folder_stamp = await_stamp(history, history->folder.descriptor)))
        header->ending = await_stamp(history, history->reader);
}

int hr_history_judge_ending(hr_history *history) {
    hr_log_header *header = &history->newest.header;
    if (!hr_history_is_pending(history) || header->ending == HR_LOG_OPEN)
        return 0;
    bool spoiled = header->ending == HR_LOG_FOLLOWED ||
                   (!hr_history_has_stamp(history, header->ending) &&
                    header->folder_stamp == present_stamp(history->folder.descriptor));
    header->ending = spoiled ? HR_LOG_SPOILED : HR_LOG_OPEN;
    return hr_log_seal(&history->newest);
}

static int explain_read(const hr_history *history, int status) {
    return status ? hr_file_error(-status, "read", history->file->name) : 0;
}

int hr_history_read_digest(const hr_history *history, const hr_units *set, uint64_t *digest) {
    return explain_read(history, hr_digest_file(set, false, HR_WHOLE_FILE, history->reader,
                                                history->old_bytes, digest));
}

int hr_history_read_samples(const hr_history *history, const hr_units *set, uint64_t *digest) {
    return explain_read(
        history, hr_digest_samples_in_file(set, history->reader, history->old_bytes, digest));
}

void hr_history_know_unlogged(hr_history *history, uint64_t digest) {
    history->newest.known_bytes = history->logged.file_bytes;
    history->newest.known_digest = digest;
}

void hr_history_forget_unlogged(hr_history *history) {
    history->newest.known_bytes = 0;
    history->newest.known_digest = 0;
}

static int read_logged(const hr_history *history, hr_stretch stretch, uint64_t *digest) {
    return explain_read(history, hr_digest_file(&history->logged, true, stretch, history->reader,
                                                history->old_bytes, digest));
}

/* Carries over what is known of the newest snapshot, by reading the units that have changed. */
static int follow_newest(const hr_history *history, hr_log *next) {
    const hr_log *last = &history->newest;
    uint64_t known = 0;
    uint64_t rest = 0;
    int status = read_logged(history, (hr_stretch){0, last->known_bytes}, &known);
    if (status ||
        (status = read_logged(history, (hr_stretch){last->known_bytes, UINT64_MAX}, &rest)))
        return status;
    next->known_bytes = last->known_bytes;
    next->header.digest = next->known_digest = last->known_digest + known;
    if (hr_history_is_pending(history)) {
        next->header.pending = last->header.pending;
        next->header.digest = last->header.digest - last->logged_digest + known + rest;
    }
    return 0;
}

int hr_history_describe(const hr_history *history, hr_log *next) {
    hr_log_header *header = &next->header;
    hr_units none;
    int status = hr_history_stamp(history, &header->stamp);
    if (status || (status = hr_units_create(&none, header->file_bytes)))
        return status;
    if (is_small(history))
        status = hr_history_read_digest(history, &none, &header->digest);
    else if (hr_history_is_pending(history) || history->newest.known_bytes == header->file_bytes)
        status = follow_newest(history, next);
    else
        header->pending = header->id;
    if (!status && header->pending)
        status = hr_history_read_samples(history, &none, &header->samples);
    hr_units_free(&none);
    return status;
}
