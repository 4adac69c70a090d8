/* Runs transfers through one io_uring. */
#ifndef HEADRACE_IO_RING_H
#define HEADRACE_IO_RING_H

#include "io/transfer.h"

typedef struct hr_ring hr_ring;

/* Returns NULL if a real read works through io_uring. Otherwise returns what went wrong, with its
 * errno, or 0, in `error`. */
const char *hr_ring_probe(int *error);

/* Returns a negative errno on failure, and leaves hr_last_error() alone. */
int hr_ring_create(hr_ring **ring);

/* NULL is ignored. */
void hr_ring_destroy(hr_ring *ring);

/* Takes from `calls` those that the kernel accepts; the rest must be offered again, in the same
 * order. Returns false if the ring will accept no more, after which it may only be reaped. */
bool hr_ring_submit(hr_ring *ring, hr_io_queue *calls);

/* Adds the transfers that have ended to `ended`, but to `dropped` those that the kernel has
 * cancelled, as it does when it cannot start a worker for them. Never blocks. */
void hr_ring_reap(hr_ring *ring, hr_io_queue *ended, hr_io_queue *dropped);

#endif
