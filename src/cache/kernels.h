/* The library's own kernels. With zeroed arguments each does nothing, which is how they are loaded
 * at start-up: a first launch may have to wait for every running kernel. */
#ifndef HEADRACE_CACHE_KERNELS_H
#define HEADRACE_CACHE_KERNELS_H

#include "headrace/impl/state.h"
#include "headrace/launch.h"

enum {
    HR_MAINTENANCE_BLOCK = 256
};

typedef enum hr_maintenance {
    HR_MAINTENANCE_NONE,
    HR_MAINTENANCE_DRAIN,           /* waits for every request and command that is under way */
    HR_MAINTENANCE_WRITE_BACK,      /* writes back the store's dirty lines */
    HR_MAINTENANCE_SYNC,            /* has the store make them durable; one warp is enough */
    HR_MAINTENANCE_INVALIDATE_HOST, /* drops the store's lines from the host tier */
    HR_MAINTENANCE_INVALIDATE, /* drops its clean lines from the cache; -EBUSY if one is in use */
    HR_MAINTENANCE_DISCARD,    /* drops all its lines from both, after a drain */
    /* For one warp, after a drain: -EBUSY if the controller still holds a command of the store, or
     * of any store if that is NULL. */
    HR_MAINTENANCE_FIND_HELD
} hr_maintenance;

typedef struct hr_maintenance_arguments {
    hr_state *context;
    hr_store_state *store;
    uint32_t *error; /* pinned: gets an errno if the task fails */
    uint32_t task;
} hr_maintenance_arguments;

typedef struct hr_service_arguments {
    hr_state *context;
    const uint32_t *dismissed; /* pinned */
} hr_service_arguments;

#ifndef __CUDACC__
extern const hr_kernel hr_maintenance_kernel;
extern const hr_kernel hr_service_kernel;
#endif

#endif
