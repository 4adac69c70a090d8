/* fdatasync() whose failure is never forgotten.
 *
 * Linux reports a failed write-back once, to one caller, and may drop the pages. So the failure is
 * kept for every later flush. And a flush that succeeds is not believed until those that ran beside
 * it have ended, since one of them may have been handed its error. A flush that never reached the
 * kernel has lost nothing, and fails alone. */
#ifndef HEADRACE_BACKEND_FILE_FLUSH_H
#define HEADRACE_BACKEND_FILE_FLUSH_H

#include <pthread.h>

#include "io/queue.h"

typedef struct hr_flusher {
    pthread_mutex_t lock;
    struct hr_file_sync *flushes; /* those not yet reported, newest first */
    uint64_t started;
    int failure;
    /* Called after each fdatasync() that succeeds. Returns 0, or why the writes are lost anyway. */
    int (*confirm)(void *owner);
    void *owner;
} hr_flusher;

void hr_flusher_init(hr_flusher *flusher, int (*confirm)(void *owner), void *owner);
void hr_flusher_start(hr_flusher *flusher, int descriptor, hr_io *io, hr_executor *executor);

#endif
