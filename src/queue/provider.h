/* Providers of rings. Device threads send every command the same way: they write it to an
 * NVMe-format submission ring, ring a doorbell, and reap a completion (impl/queue/). A provider is
 * whatever answers:
 *
 *                       +--> engine/  threads of this process, which run a back end's operations
 *     device threads ---+
 *                       +--> nvme/    a real controller, through VFIO
 *
 * Everything above this folder reaches a store's provider through hr_provider. A provider in turn
 * knows of the cache only what hr_initiator gives it. Calls set hr_last_error() on failure. */
#ifndef HEADRACE_QUEUE_PROVIDER_H
#define HEADRACE_QUEUE_PROVIDER_H

#include "device/device.h"
#include "headrace/impl/state.h"
#include "queue/channels.h"
#include "queue/namespace.h"

enum {
    /* Between doorbells, in words. Each pair of rings gets a cache line to itself. */
    HR_DOORBELL_STRIDE = 8
};

/* The pinned memory that a context starts with. Queue q has the q-th ring of each kind, and
 * doorbells 2q and 2q + 1. Those are the engine's, and staging serves every provider. */
typedef struct hr_rings {
    hr_nvme_command *commands;
    hr_nvme_completion *completions;
    uint32_t *doorbells;
    char *staging; /* contiguous, so PRP1 is all that the engine needs of a command's pages */
    size_t staging_bytes;
    uint64_t staging_address; /* as commands name it */
    uint32_t queue_count;
    uint32_t queue_depth;
    uint32_t id_count;
    uint32_t namespace_count;
    hr_channels channels;
} hr_rings;

typedef struct hr_initiator hr_initiator;

typedef struct hr_initiator_operations {
    /* Between these two, no kernel runs. Resume even if pausing fails. */
    int (*pause)(hr_initiator *initiator);
    void (*resume)(hr_initiator *initiator);
    /* While paused: waits for the commands that are under way. */
    int (*drain)(hr_initiator *initiator);
    /* Count memory in the context's budgets. Reserving returns -ENOMEM if it does not fit. */
    int (*reserve)(hr_initiator *initiator, hr_memory kind, size_t bytes);
    void (*unreserve)(hr_initiator *initiator, hr_memory kind, size_t bytes);
} hr_initiator_operations;

/* The side of a context that sends commands. */
struct hr_initiator {
    const hr_initiator_operations *operations;
    const hr_options *options;
    hr_device *device;
    hr_state *state; /* the host's copy */
    hr_state *device_state;
    const hr_rings *rings;
    char *lines; /* the cache, of options->cache_bytes */
    /* Call it, unless it is NULL, while completions lie unreaped. It does not block. */
    void (*request_reaping)(void *reaper);
    void *reaper;

    /* Each provider's own. */
    struct hr_engine *engine;
    struct hr_drive *drives; /* a list */
};

/* Opening a store, and closing its back end, may wait for the device. One thread at a time does
 * either. */
typedef struct hr_provider {
    /* Gives `space` its back end, and `state`, which has its index, all that device threads need
     * to send it commands. The caller closes a back end that is there after a failure. */
    int (*open)(hr_initiator *initiator, const char *name, const hr_backend_request *request,
                hr_namespace *space, hr_store_state *state);
    /* Starts to serve the store with that index, or with NULL stops. `space` must last until then,
     * and until its commands have completed. */
    void (*attach)(hr_initiator *initiator, uint32_t index, const hr_namespace *space);
    /* Adds to `text` what it knows of a command's failure with `status`. */
    void (*explain_failure)(const hr_namespace *space, int status, char *text, size_t size);
    /* Host threads move the bytes. So transfers can start operations on the back end, and a thread
     * that is stuck in one keeps it from being closed. */
    bool host_io;
} hr_provider;

const hr_provider *hr_provider_for(const char *store_name);

#endif
