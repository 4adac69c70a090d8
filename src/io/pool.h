/* Runs transfers as blocking system calls, on threads that start when there is work for them. */
#ifndef HEADRACE_IO_POOL_H
#define HEADRACE_IO_POOL_H

#include "base/workers.h"
#include "io/transfer.h"

typedef struct hr_thread_pool {
    hr_workers threads;
    hr_io_queue calls;
    uint32_t unfinished; /* calls that wait or run */
} hr_thread_pool;

/* Takes all of `calls`. Each comes back on its transfer's `ended` stack. */
void hr_thread_pool_submit(hr_thread_pool *pool, hr_io_queue *calls);

/* Moves the transfers on an `ended` stack to `ended`. */
void hr_thread_pool_reap(_Atomic(hr_io *) *stack, hr_io_queue *ended);

#endif
