/* Takes a sequence of steps through load, fetch, compute and deliver, with a few under way at once.
 * Step n uses slot n % RELAY_SLOTS of its owner's buffers.
 *
 * The synchronous form has one stream, so a fetch waits for the computing before it. The
 * asynchronous form fetches on a second stream. In both, the host loads ahead of the device. */
#ifndef APPS_SCAN_RELAY_H
#define APPS_SCAN_RELAY_H

#include "headrace/launch.h"

enum {
    RELAY_SLOTS = 4,
    /* Such a block takes most of an SM's registers. Smaller ones would spread over all the SMs, and
     * slow down the computing on each. */
    WHOLE_SM_THREADS = 1024
};

typedef struct relay {
    hr_context *context;
    void *fetch_stream;
    void *compute_stream;
    void *fetched[RELAY_SLOTS];
    void *computed[RELAY_SLOTS];
} relay;

/* Each returns 0, or a negative errno with its error set. Those with a stream enqueue their work.
 */
typedef struct relay_stages {
    /* Prepares the step on the host. Returns 1, or 0 if there is no such step. */
    int (*load)(void *state, uint64_t step);
    /* `ahead` says that the form is asynchronous, and that the next step has been loaded. */
    int (*fetch)(void *state, uint64_t step, bool ahead, void *stream);
    /* Optional. Follows the fetch of the step before, whose computing does not wait for it. */
    int (*prefetch)(void *state, uint64_t step, void *stream);
    int (*compute)(void *state, uint64_t step, void *stream);
    /* Takes the results on the host. It is never called for a step that met an error. */
    int (*deliver)(void *state, uint64_t step);
} relay_stages;

/* Close it even if this fails. */
int relay_open(relay *line, hr_context *context);
void relay_close(relay *line);

/* When it returns, nothing is writing to the buffers: a failure aborts the context's reads. */
int relay_run(const relay *line, const relay_stages *stages, void *state, bool asynchronous);

/* A grid that takes this many SMs, or CPU threads. */
hr_grid whole_sm_grid(const hr_context *context, uint32_t processors, void *stream);

/* The SMs that remain beside `taken` ones: at least one, and on the CPU all the threads. */
uint32_t processors_beside(const hr_context *context, uint32_t taken);

#endif
