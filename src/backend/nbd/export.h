/* The back end for an NBD export (docs/nbd.md).
 *
 * start() only posts an operation to the export's thread (poll.c), which alone uses the connection.
 * That turns operations into commands (commands.h), times them, and has a lost connection made anew
 * (dial.h). The new one counts only if it leads to the same export (identity.h). */
#ifndef HEADRACE_BACKEND_NBD_EXPORT_H
#define HEADRACE_BACKEND_NBD_EXPORT_H

#include <pthread.h>

#include "backend/backend.h"
#include "backend/nbd/commands.h"
#include "backend/nbd/dial.h"

/* What other threads have asked of the polling thread since it last looked. */
typedef struct hr_nbd_mail {
    hr_io_queue operations;
    bool aborted;
    bool closing;
} hr_nbd_mail;

typedef struct hr_nbd_export {
    hr_backend backend;
    hr_nbd_address address;
    bool writable;
    bool shares_writing;
    int writer_lock;
    pthread_t thread;

    pthread_mutex_t lock;
    hr_nbd_mail mail;
    bool asleep; /* Whoever adds mail then clears this, and writes to `wake`. */
    int wake;    /* an eventfd */
    char outage[HR_EXPLANATION_BYTES]; /* why there is no connection, or "" */

    hr_nbd_commands commands; /* the polling thread's own */
} hr_nbd_export;

/* The export's thread. It moves every byte, times operations, and reconnects. */
void *hr_nbd_poll(void *export);

#endif
