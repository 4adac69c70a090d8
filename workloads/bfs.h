/* Breadth-first search on a graph whose edges stay in a store. */
#ifndef WORKLOADS_BFS_H
#define WORKLOADS_BFS_H

#include "workloads/bfs_kernels.h"
#include "workloads/graph.h"

/* Fills `levels`, in host memory, with each vertex's number of edges from `source`, or with
 * BFS_UNREACHED. `progress` may be NULL. */
int bfs_run(const device_graph *graph, uint32_t source, uint32_t *levels,
            void (*progress)(const char *step, uint64_t done, uint64_t total));

#endif
