/* Writing the row tier's dirty lines to the back end, in address order and with neighbours merged.
 * A thread of the store's own does it in passes, each of which covers every line that was dirty
 * when it was asked for. */
#ifndef HEADRACE_RAM_DRAIN_H
#define HEADRACE_RAM_DRAIN_H

#include <pthread.h>
#include <stdatomic.h>

#include "ram/ram.h"

typedef struct hr_drain_state {
    atomic_bool ready; /* The thread is running, with all that a pass needs. */
    _Atomic uint64_t writes_ended;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool started;
    bool exited;
    bool stopping;
    uint64_t wanted; /* Passes are numbered from 1. */
    uint64_t begun;
    uint64_t ended;
    int status; /* of the last pass that has ended */
} hr_drain_state;

void hr_drain_init(hr_drain_state *drain);

/* Starts the thread if need be. No line may become dirty unless this returns true. */
bool hr_drain_prepare(hr_ram *ram);

/* Asks for a pass, and returns its number. */
uint64_t hr_drain_request(hr_ram *ram);

/* Asks for one to make room, unless one is under way or the last has failed. */
void hr_drain_suggest(hr_ram *ram);

/* Waits until `deadline` for the pass, and returns its first error, or -EINPROGRESS. */
int hr_drain_wait(hr_ram *ram, uint64_t pass, uint64_t deadline);

/* Returns false if the thread is stuck. */
bool hr_drain_stop(hr_ram *ram);
void hr_drain_destroy(hr_drain_state *drain);

#endif
