#include "workloads/graph.h"

#include <stdio.h>

#include "workloads/stores.h"

enum {
    EDGE_BLOCK_BYTES = 4096
};

int graph_open(hr_context *context, const csr_graph *csr, uint64_t cache_bytes,
               device_graph *graph) {
    *graph = (device_graph){
        .context = context, .vertex_count = csr->vertex_count, .edge_count = csr->edge_count};
    size_t bytes = (csr->vertex_count + 1ULL) * sizeof *csr->offsets;
    int status = hr_alloc(context, HR_MEMORY_DEVICE, bytes, &graph->offsets);
    if (status || (status = hr_memcpy(context, graph->offsets, csr->offsets, bytes, NULL)) ||
        !csr->edge_count)
        return status;

    /* The file has no other name. */
    char name[sizeof "/proc/self/fd/2147483647"];
    snprintf(name, sizeof name, "/proc/self/fd/%d", csr->targets.descriptor);
    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.line_bytes = store_line_for(EDGE_BLOCK_BYTES, cache_bytes);
    return hr_open(context, name, HR_READ, &options, &graph->targets);
}

void graph_close(device_graph *graph) {
    hr_close(graph->targets);
    if (graph->offsets)
        hr_free(graph->context, graph->offsets);
    *graph = (device_graph){0};
}
