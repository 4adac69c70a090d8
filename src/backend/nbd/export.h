/* An open export, as its parts see it. */
#ifndef HEADRACE_BACKEND_NBD_EXPORT_H
#define HEADRACE_BACKEND_NBD_EXPORT_H

#include <pthread.h>

#include "backend/backend.h"
#include "backend/nbd/commands.h"
#include "backend/nbd/dial.h"

/* What other threads have asked of the pump since it last looked. */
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

    hr_nbd_commands commands; /* the pump's own */
} hr_nbd_export;

/* The export's thread. It moves every byte, times operations, and reconnects. */
void *hr_nbd_pump(void *export);

#endif
