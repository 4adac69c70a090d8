/* A graph as kernels see it: offsets in device memory, and edges in a store. */
#ifndef WORKLOADS_GRAPH_H
#define WORKLOADS_GRAPH_H

#include "formats/csr.h"
#include "headrace/headrace.h"

typedef struct device_graph {
    hr_context *context;
    hr_store *targets; /* NULL if there are no edges */
    void *offsets;
    uint32_t vertex_count;
    uint64_t edge_count;
} device_graph;

/* `cache_bytes` is the value given in hr_options. Close the graph even if this fails. */
int graph_open(hr_context *context, const csr_graph *csr, uint64_t cache_bytes,
               device_graph *graph);
void graph_close(device_graph *graph);

#endif
