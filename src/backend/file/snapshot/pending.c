/* Finishing pending digests. The file's units that are not logged are as they were at the newest
 * snapshot, and cannot change during a step. With the logged ones' old bytes, they give its digest,
 * and so the term that the earlier pending ones lack too. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "backend/file/snapshot/digest.h"
#include "backend/file/snapshot/history.h"

enum {
    STEP_BYTES = 8 * HR_LARGEST_UNIT
};

bool hr_history_is_pending(const hr_history *history) {
    return history->newest.header.pending && history->newest.header.ending != HR_LOG_SPOILED;
}

/* Past the page cache where that is possible, so that it pushes nothing out. */
static int read_step(const hr_history *history, hr_stretch step) {
    int direct = hr_file_reopen(history->file, O_RDONLY | O_DIRECT);
    ssize_t got =
        direct < 0 ? 0 : pread(direct, history->step_bytes, STEP_BYTES, (off_t)step.start);
    if (direct >= 0)
        close(direct);
    return got >= (ssize_t)(step.end - step.start)
               ? 0
               : hr_read_all(history->reader, history->step_bytes, step.end - step.start,
                             step.start);
}

static int learn_more(hr_history *history) {
    hr_log *log = &history->newest;
    uint64_t file_bytes = history->logged.file_bytes;
    off_t data = lseek(history->reader, (off_t)log->known_bytes, SEEK_DATA);
    if (data < 0 ? errno == ENXIO : (uint64_t)data >= file_bytes) {
        log->known_bytes = file_bytes;
        return 0;
    }
    uint64_t start = data < 0 ? log->known_bytes : (uint64_t)(data - data % HR_LARGEST_UNIT);
    hr_stretch step = {start, MIN(start + STEP_BYTES, file_bytes)};
    if (!history->step_bytes && !(history->step_bytes = aligned_alloc(HR_LARGEST_UNIT, STEP_BYTES)))
        return -ENOMEM;
    int status = read_step(history, step);
    if (status)
        return status;
    log->known_digest += hr_digest_memory(&history->logged, false, step, history->step_bytes);
    log->known_bytes = step.end;
    return 0;
}

static int complete(hr_log *log, const hr_log *newest) {
    log->header.digest += newest->known_digest + newest->logged_digest - newest->header.digest;
    log->header.pending = 0;
    return hr_log_seal(log);
}

/* The newest comes last, so that after a crash the next writer finds that there is more to do. */
static int complete_oldest(hr_history *history) {
    hr_log *newest = &history->newest;
    hr_log_numbers numbers;
    bool found = false;
    int status = hr_log_folder_list(&history->folder, &numbers);
    for (size_t i = 0; !status && !found && i < numbers.count; ++i) {
        hr_log log;
        int unusable = hr_log_reopen(&history->folder, numbers.each[i], &log);
        found = !unusable && log.header.pending == newest->header.pending &&
                log.header.number != newest->header.number;
        status = found ? complete(&log, newest) : unusable == -EBADMSG ? 0 : unusable;
        hr_log_close(&log);
    }
    free(numbers.each);
    return status || found ? status : complete(newest, newest);
}

bool hr_history_step(hr_history *history) {
    bool is_read = history->newest.known_bytes == history->logged.file_bytes;
    if (hr_history_is_pending(history) &&
        !(is_read ? complete_oldest(history) : learn_more(history)))
        return true;
    free(history->step_bytes);
    history->step_bytes = NULL;
    return false;
}
