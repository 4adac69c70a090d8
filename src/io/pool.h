/* Runs transfers as blocking system calls, on threads that start when there is work for them. */
#ifndef HEADRACE_IO_POOL_H
#define HEADRACE_IO_POOL_H

#include <pthread.h>

#include "io/transfer.h"

enum {
    HR_MAX_POOL_THREADS = 64
};

typedef struct hr_thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t work;
    hr_io_queue calls;
    uint32_t unfinished; /* calls that wait or run */
    uint32_t thread_count;
    bool stopping;
    bool abandoned; /* A thread did not end in time, and may yet return to the pool. */
    pthread_t threads[HR_MAX_POOL_THREADS];
} hr_thread_pool;

void hr_thread_pool_init(hr_thread_pool *pool);

/* Returns false if a thread has not ended by `deadline`. The pool's memory must then be kept. */
bool hr_thread_pool_stop(hr_thread_pool *pool, uint64_t deadline);

/* Takes all of `calls`. Each comes back on its transfer's `ended` stack. */
void hr_thread_pool_submit(hr_thread_pool *pool, hr_io_queue *calls);

/* Moves the transfers on an `ended` stack to `ended`. */
void hr_thread_pool_reap(_Atomic(hr_io *) *stack, hr_io_queue *ended);

#endif
