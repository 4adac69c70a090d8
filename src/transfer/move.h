/* The transfers' kernel. With zeroed arguments it does nothing, which is how it is loaded. */
#ifndef HEADRACE_TRANSFER_MOVE_H
#define HEADRACE_TRANSFER_MOVE_H

#include "headrace/impl/state.h"
#include "headrace/launch.h"

typedef enum hr_move_action {
    HR_MOVE_READ,
    HR_MOVE_WRITE,
    HR_MOVE_CLEAN, /* writes back the dirty lines that the ranges touch */
    HR_MOVE_DROP   /* drops those lines from both tiers; -EBUSY if one is in use or dirty */
} hr_move_action;

enum {
    HR_MOVE_RANGES = 64, /* They travel as arguments, so a graph needs nothing else to replay. */
    HR_MOVE_BLOCK = 256,
    HR_MOVE_SLICE = 128 * 1024 /* about what one warp moves at a time */
};

typedef struct hr_move_range {
    hr_store_state *store;
    uint64_t offset;
    uint64_t bytes; /* not 0 */
    char *buffer;
} hr_move_range;

typedef struct hr_move_arguments {
    uint32_t *error; /* pinned, or NULL: gets an errno if the action fails */
    uint32_t action;
    uint32_t count;
    hr_move_range ranges[HR_MOVE_RANGES];
} hr_move_arguments;

#ifndef __CUDACC__
extern const hr_kernel hr_move_kernel;

/* Enqueues the kernel, with a grid that suits the ranges. */
int hr_move_launch(hr_context *context, const hr_move_arguments *arguments, void *stream);
#endif

#endif
