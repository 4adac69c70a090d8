/* A first-in, first-out line of operations, linked through their `next`. */
#ifndef HEADRACE_IO_QUEUE_H
#define HEADRACE_IO_QUEUE_H

#include "io/io.h"

/* Empty when zeroed. */
typedef struct hr_io_queue {
    hr_io *first;
    hr_io *last;
} hr_io_queue;

static inline void hr_io_queue_push(hr_io_queue *queue, hr_io *io) {
    io->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = io;
    queue->last = io;
}

/* Returns NULL if the queue is empty. */
static inline hr_io *hr_io_queue_pop(hr_io_queue *queue) {
    hr_io *io = queue->first;
    if (io)
        queue->first = io->next;
    return io;
}

#endif
