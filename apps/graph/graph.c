#include "apps/graph/graph.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    DEFAULT_LINE_BYTES = 4096,
    MIN_LINES = 64,        /* so that several warps can work */
    MAX_STRIPS = INT32_MAX /* which leaves room for the claims that overshoot */
};

static_assert(CSR_BLOCK_EDGES % GRAPH_MAX_STRIP_EDGES == 0, "a checksum covers whole strips");

uint32_t graph_line_bytes(const device_graph *graph) {
    return graph->layout.edge_words * (uint32_t)sizeof(uint32_t) << graph->layout.strip_shift;
}

/* A strip is a power of two of edges. With 12-byte edges, 3 KiB would not be whole disk blocks, so
 * the size is rounded up as if they had 4 bytes. */
static void choose_strip(device_graph *graph, const graph_options *options) {
    graph_layout *layout = &graph->layout;
    uint32_t wanted = options->line_bytes ? options->line_bytes : DEFAULT_LINE_BYTES;
    layout->strip_shift = (uint32_t)__builtin_ctz(GRAPH_MAX_STRIP_EDGES);
    for (; 1U << layout->strip_shift > GRAPH_MIN_STRIP_EDGES; --layout->strip_shift) {
        uint64_t bytes = graph_line_bytes(graph);
        bool halves_well = bytes / 2 % DEFAULT_LINE_BYTES == 0 || wanted < DEFAULT_LINE_BYTES;
        bool crowded = options->cache_bytes && bytes * MIN_LINES > options->cache_bytes;
        if (!crowded && !(bytes > wanted && halves_well))
            break;
    }
}

/* Fills `words` with the row of each strip, and after those with the vertex of each row. */
static uint64_t index_rows(const csr_graph *csr, const graph_layout *layout, uint32_t *words) {
    uint32_t *row_vertices = words + layout->strip_count + 1;
    uint32_t rows = 0;
    uint64_t strip = 0;
    for (uint32_t vertex = 0; vertex < csr->vertex_count; ++vertex) {
        if (csr->offsets[vertex] == csr->offsets[vertex + 1])
            continue;
        while (strip << layout->strip_shift < csr->offsets[vertex + 1])
            words[strip++] = rows;
        row_vertices[rows++] = vertex;
    }
    words[layout->strip_count] = rows - 1;
    return layout->strip_count + 1ULL + rows;
}

static int upload_index(device_graph *graph, const csr_graph *csr) {
    graph_layout *layout = &graph->layout;
    uint32_t *words =
        allocate(layout->strip_count + 1ULL + csr->vertex_count, sizeof *words, "the vertices");
    if (!words)
        return -ENOMEM;
    uint64_t count = index_rows(csr, layout, words);
    size_t offset_bytes = (csr->vertex_count + 1ULL) * sizeof *csr->offsets;
    int status =
        hr_alloc(graph->context, HR_MEMORY_DEVICE,
                 offset_bytes + (count + layout->strip_count) * sizeof *words, &graph->index);
    if (!status) {
        uint32_t *rows = (uint32_t *)((char *)graph->index + offset_bytes);
        layout->offsets = graph->index;
        layout->strip_rows = rows;
        layout->row_vertices = rows + layout->strip_count + 1;
        layout->sinks = rows + count;
        if (!(status = hr_memcpy(graph->context, graph->index, csr->offsets, offset_bytes, NULL)))
            status = hr_memcpy(graph->context, rows, words, count * sizeof *words, NULL);
    }
    free(words);
    return status;
}

static int make_sums(device_graph *graph) {
    graph_layout *layout = &graph->layout;
    return hr_alloc(graph->context, HR_MEMORY_DEVICE,
                    layout->strip_count * sizeof *layout->strip_sums, (void **)&layout->strip_sums);
}

static int open_edges(device_graph *graph, const csr_graph *csr, const graph_options *options) {
    /* This is the file that was checked, and a temporary one has no other name. */
    char name[sizeof "/proc/self/fd/-2147483648"];
    snprintf(name, sizeof name, "/proc/self/fd/%d", csr->descriptor);
    hr_store_options place = HR_STORE_OPTIONS_INIT;
    place.line_bytes = graph_line_bytes(graph);
    place.offset = csr->edges_at;
    place.length = csr_edge_bytes(csr);
    hr_stats stats;
    int status = hr_open(graph->context, options->store_name ? options->store_name : name,
                         HR_READ | options->flags, &place, &graph->store);
    if (status || (status = hr_get_stats(graph->context, &stats, sizeof stats)))
        return status;
    graph->layout.view = hr_view_of(graph->store);
    graph->cache_lines = stats.cache_line_bytes / place.line_bytes;
    return 0;
}

int graph_open(hr_context *context, const csr_graph *csr, const graph_options *options,
               device_graph *graph) {
    *graph = (device_graph){.context = context,
                            .csr = csr,
                            .layout = {.edge_count = csr->edge_count,
                                       .vertex_count = csr->vertex_count,
                                       .edge_words = csr_edge_words(csr),
                                       .weights = csr->weights}};
    choose_strip(graph, options);
    uint32_t shift = graph->layout.strip_shift;
    uint64_t strips = (csr->edge_count + (1U << shift) - 1) >> shift;
    if (strips > MAX_STRIPS)
        return hr_set_error(-EFBIG, "%s has more than %d cache lines of edges", csr->name,
                            MAX_STRIPS);
    graph->layout.strip_count = (uint32_t)strips;
    int status = upload_index(graph, csr);
    if (status || !strips || (csr->block_edges && (status = make_sums(graph))))
        return status;
    return open_edges(graph, csr, options);
}

void graph_close(device_graph *graph) {
    hr_close(graph->store); /* which waits for the reads that write to the index's sinks */
    if (graph->index)
        hr_free(graph->context, graph->index);
    if (graph->layout.strip_sums)
        hr_free(graph->context, graph->layout.strip_sums);
    *graph = (device_graph){0};
}

/* The block has the strips from `first` up to `end`. */
static int check_block(const device_graph *graph, const uint64_t *sums, uint64_t first,
                       uint64_t end) {
    const csr_graph *csr = graph->csr;
    uint32_t shift = graph->layout.strip_shift;
    uint64_t sum = 0;
    for (uint64_t strip = first; strip < end;) {
        uint64_t unread = strip;
        while (strip < end && !sums[strip])
            ++strip;
        if (strip - unread == end - first)
            return 0;
        uint64_t count = MIN(strip << shift, csr->edge_count) - (unread << shift);
        int status = csr_sum_edges(csr, unread << shift, count, &sum);
        if (status)
            return status;
        while (strip < end && sums[strip])
            sum += sums[strip++];
    }
    return csr_check_block(csr, (first << shift) / csr->block_edges, sum);
}

int graph_check_sums(const device_graph *graph) {
    const graph_layout *layout = &graph->layout;
    if (!layout->strip_sums)
        return 0;
    uint64_t *sums = allocate(layout->strip_count, sizeof *sums, "the checksums");
    if (!sums)
        return -ENOMEM;
    uint64_t block_strips = graph->csr->block_edges >> layout->strip_shift;
    int status = hr_memcpy(graph->context, sums, layout->strip_sums,
                           layout->strip_count * sizeof *sums, NULL);
    for (uint64_t first = 0; first < layout->strip_count && !status; first += block_strips)
        status = check_block(graph, sums, first, MIN(first + block_strips, layout->strip_count));
    free(sums);
    return status;
}
