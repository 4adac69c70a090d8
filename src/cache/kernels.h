/* The library's own kernels. With zeroed arguments each does nothing, which is how they are loaded
 * at start-up: a first launch may have to wait for every running kernel. */
#ifndef HEADRACE_CACHE_KERNELS_H
#define HEADRACE_CACHE_KERNELS_H

#include "headrace/impl/state.h"
#include "headrace/launch.h"

enum {
    HR_CHORE_BLOCK = 256
};

typedef enum hr_chore {
    HR_CHORE_NONE,
    HR_CHORE_DRAIN,           /* waits for every request and command that is under way */
    HR_CHORE_WRITE_BACK,      /* writes back the store's dirty lines */
    HR_CHORE_SYNC,            /* has the store make them durable; one warp is enough */
    HR_CHORE_INVALIDATE_HOST, /* drops the store's lines from the host tier */
    HR_CHORE_INVALIDATE,      /* drops its clean lines from the cache; -EBUSY if one is in use */
    HR_CHORE_DISCARD,         /* drops all its lines from both, after a drain */
    /* For one warp, after a drain: -EBUSY if the controller still holds a command of the store, or
     * of any store if that is NULL. */
    HR_CHORE_FIND_HELD
} hr_chore;

typedef struct hr_chore_arguments {
    hr_state *context;
    hr_store_state *store;
    uint32_t *error; /* pinned: gets an errno if the chore fails */
    uint32_t chore;
} hr_chore_arguments;

typedef struct hr_service_arguments {
    hr_state *context;
    const uint32_t *dismissed; /* pinned */
} hr_service_arguments;

#ifndef __CUDACC__
extern const hr_kernel hr_chore_kernel;
extern const hr_kernel hr_service_kernel;
#endif

#endif
