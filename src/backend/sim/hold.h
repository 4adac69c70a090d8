/* The operations that a simulated drive has lost, or hangs on to. They stay off the engine's
 * executors, so that the engine can stop while they are held. */
#ifndef HEADRACE_BACKEND_SIM_HOLD_H
#define HEADRACE_BACKEND_SIM_HOLD_H

#include "backend/backend.h"
#include "base/workers.h"
#include "io/queue.h"

typedef struct hr_sim_hold {
    hr_workers thread; /* Only where hangs end, to run them then. Its lock guards the queues. */
    hr_io_queue lost;
    hr_io_queue hung; /* in order of their `due`, since all hang equally long */
    uint64_t hang_for;
    hr_backend *inner;
    hr_io_system *system; /* the thread's */
} hr_sim_hold;

/* Call hr_sim_hold_close() even if this fails. Sets hr_last_error() on failure. */
int hr_sim_hold_open(hr_sim_hold *hold, hr_backend *inner, uint64_t hang_for);

/* Drops what is still held, without completing it. */
void hr_sim_hold_close(hr_sim_hold *hold);

void hr_sim_hold_lose(hr_sim_hold *hold, hr_io *io);
void hr_sim_hold_hang(hr_sim_hold *hold, hr_io *io);

/* Ends the lost operations with -ETIMEDOUT. */
void hr_sim_hold_abort(hr_sim_hold *hold);

#endif
