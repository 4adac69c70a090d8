/* A graph as kernels see it: an index in device memory, and edges in a store. */
#ifndef APPS_GRAPH_GRAPH_H
#define APPS_GRAPH_GRAPH_H

#include "apps/graph/formats/csr.h"
#include "apps/graph/kernels.h"

typedef struct device_graph {
    hr_context *context;
    const csr_graph *csr;
    hr_store *store; /* NULL if there are no edges */
    graph_layout layout;
    uint64_t cache_lines;
    void *index;
} device_graph;

typedef struct graph_options {
    const char *store_name; /* the store that holds the graph's file. Default: that file. */
    unsigned flags;         /* for hr_open(), beside HR_READ */
    uint32_t line_bytes;    /* about this much, and less in a small cache. Default: 4 KiB. */
    uint64_t cache_bytes;   /* the value given in hr_options */
} graph_options;

/* Borrows `csr`. Close the graph even if this fails. */
int graph_open(hr_context *context, const csr_graph *csr, const graph_options *options,
               device_graph *graph);
void graph_close(device_graph *graph);

/* With no kernel running, compares the edges that sweeps have read with the file's checksums, and
 * returns -EBADMSG if they differ. It reads the other edges that share those checksums. */
int graph_check_sums(const device_graph *graph);

uint32_t graph_line_bytes(const device_graph *graph);

#endif
