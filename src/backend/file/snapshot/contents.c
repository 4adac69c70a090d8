/* Knowing what a file holds, without reading all of it each time. */
#include <errno.h>
#include <unistd.h>

#include "backend/file/snapshot/digest.h"
#include "backend/file/snapshot/history.h"
#include "base/clock.h"

enum {
    /* Reading so much takes about as long as waiting for a stamp, and leaves no doubt. */
    SMALL_FILE_BYTES = 64 << 20,
    STAMP_NAP = 5 * HR_MILLISECOND,
    STAMP_NAPS = 5
};

static bool is_small(const hr_history *history) {
    return history->logged.file_bytes <= SMALL_FILE_BYTES;
}

static uint64_t present_stamp(const hr_history *history) {
    struct stat now;
    return fstat(history->reader, &now) == 0 ? hr_file_version(&now, 1) : 0;
}

/* After a sync, even a store through a mapping changes the file's times. That is not so in tmpfs,
 * and a server's times may be out of date. */
int hr_history_stamp(const hr_history *history, uint64_t *stamp) {
    *stamp = 0;
    if (fdatasync(history->reader) != 0)
        return hr_file_error(errno, "flush", history->file->name);
    if (is_small(history) || history->file->in_memory || history->file->shared)
        return 0;
    for (int naps = 0; !(*stamp = present_stamp(history)) && naps < STAMP_NAPS; ++naps)
        hr_sleep(STAMP_NAP);
    return 0;
}

bool hr_history_has_stamp(const hr_history *history, uint64_t stamp) {
    return stamp && stamp == present_stamp(history);
}

int hr_history_read_digest(const hr_history *history, const hr_units *set, bool members,
                           uint64_t *digest) {
    int status = hr_digest_file(set, members, history->reader, history->old_bytes, digest);
    return status ? hr_file_error(-status, "read", history->file->name) : 0;
}

void hr_history_know_unlogged(hr_history *history, uint64_t digest) {
    history->baseline = digest + history->newest.logged_digest;
    history->has_baseline = true;
}

int hr_history_digest(const hr_history *history, uint64_t *digest) {
    uint64_t unlogged = history->baseline - history->newest.logged_digest;
    int status = history->has_baseline && !is_small(history)
                     ? 0
                     : hr_history_read_digest(history, &history->logged, false, &unlogged);
    if (!status && !(status = hr_history_read_digest(history, &history->logged, true, digest)))
        *digest += unlogged;
    return status;
}
