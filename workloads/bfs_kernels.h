/* Kernels of the breadth-first search.
 *
 * To balance the load, a vertex waits in one of several queues, by its degree. In tier t a team of
 * 8^t threads shares each vertex, so no thread gets more than `share` edges below the last tier.
 * A vertex is queued once in the whole search, so the queues only grow, and a level's frontier is a
 * range of each. */
#ifndef WORKLOADS_BFS_KERNELS_H
#define WORKLOADS_BFS_KERNELS_H

#include "headrace/launch.h"

#define BFS_UNREACHED UINT32_MAX

enum {
    BFS_TIERS = 6,
    BFS_TIER_BITS = 3
};

typedef struct bfs_arguments {
    hr_view targets;
    const uint64_t *offsets;
    uint32_t *levels;
    uint32_t *queues[BFS_TIERS];
    uint32_t *tails; /* the length of each queue */
    uint32_t vertex_count;
    uint32_t share;
    uint32_t level; /* the frontier's */
    /* For bfs_expand: the frontier's part in one tier. */
    const uint32_t *frontier;
    uint32_t frontier_count;
    uint32_t team_bits;
} bfs_arguments;

#ifndef __CUDACC__
/* Queues every vertex of the level, roughly in ascending order. */
extern const hr_kernel bfs_collect;
/* Gives the next level to the frontier's unreached neighbours, and queues them. */
extern const hr_kernel bfs_expand;
#endif

#endif
