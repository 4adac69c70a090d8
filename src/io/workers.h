/* Runs transfers as blocking system calls, on threads that start when there is work for them. */
#ifndef HEADRACE_IO_WORKERS_H
#define HEADRACE_IO_WORKERS_H

#include "base/workers.h"
#include "io/transfer.h"

typedef struct hr_io_workers {
    hr_workers threads;
    hr_io_queue calls;
    uint32_t unfinished; /* calls that wait or run */
} hr_io_workers;

/* Takes all of `calls`. Each comes back on its transfer's `ended` stack. */
void hr_io_workers_submit(hr_io_workers *workers, hr_io_queue *calls);

/* Moves the transfers on an `ended` stack to `ended`. */
void hr_io_workers_reap(_Atomic(hr_io *) *stack, hr_io_queue *ended);

#endif
