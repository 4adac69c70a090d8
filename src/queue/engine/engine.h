/* The engine: a software NVMe controller, whose namespaces are stores.
 *
 *     engine.c       its threads, which watch two kinds of request:
 *     controller.c   commands on the rings, each of which becomes an hr_io on the store's back end
 *     lists.c        lists of rows, which the RAM tier answers at once (queue/channels.h)
 *
 * Each thread has an executor (io/io.h), and never waits for a drive. None makes a CUDA call,
 * because another thread may sit in one, waiting for a kernel that waits for them. */
#ifndef HEADRACE_QUEUE_ENGINE_ENGINE_H
#define HEADRACE_QUEUE_ENGINE_ENGINE_H

#include "queue/engine/lists.h"
#include "queue/provider.h"

enum {
    /* Blocks this small, or smaller ones that divide the line size, let lines start anywhere. Back
     * ends align for O_DIRECT. */
    HR_ENGINE_BLOCK_SHIFT = 4,
    HR_ENGINE_LARGEST_COMMAND = 1 << 20
};

typedef struct hr_engine hr_engine;

extern const hr_provider hr_engine_provider;

/* Sets initiator->engine. */
int hr_engine_create(hr_initiator *initiator);

/* Returns false if an operation is stuck in the kernel. Then the staging buffers and the back ends
 * may still be used, so the caller must leave them be. */
bool hr_engine_stop(hr_engine *engine);

/* After hr_engine_stop() has succeeded and the back ends are closed. */
void hr_engine_free(hr_engine *engine);

const hr_io_system *hr_engine_io_system(const hr_engine *engine);
hr_drains *hr_engine_drains(const hr_engine *engine);
hr_lists *hr_engine_lists(const hr_engine *engine);

/* `space` must last until it is replaced and its commands have completed. NULL detaches. */
void hr_engine_attach(hr_engine *engine, uint32_t namespace_id, const hr_namespace *space);

/* Says that commands are likely to come, so that the first need not wait for a sleep to end. */
void hr_engine_wake(hr_engine *engine);

/* Wakes one more thread, in case those that are running are stuck. */
void hr_engine_wake_helper(hr_engine *engine);

#endif
