/* The text is read once, into a spool of numbered edges. One pass over the spool counts degrees,
 * which fixes the position of every edge, and a second pass puts them there. */
#include "formats/csr.h"

#include <errno.h>
#include <stdlib.h>

#include "formats/scatter.h"
#include "formats/spool.h"
#include "formats/vertex_map.h"
#include "headrace/headrace.h"

enum {
    VERTEX_BITS = 32, /* a spooled edge is one word: its source above its target */
    BATCH_EDGES = 4096
};

typedef struct builder {
    const csr_options *options;
    csr_graph *graph;
    bool mirrored;
    spool edges;
    vertex_map vertices;
    uint32_t *places; /* from spooled numbers to final ones, or NULL if they are the same */
    scatter targets;
} builder;

static void report(const builder *build, const char *step, uint64_t done, uint64_t total) {
    if (build->options->progress)
        build->options->progress(step, done, total);
}

static int number_vertex(builder *build, const edge_reader *reader, uint64_t id, uint32_t *number) {
    if (!reader->declares_vertices)
        return vertex_map_add(&build->vertices, id, number);
    *number = (uint32_t)(id - 1);
    return 0;
}

static int spool_edges(builder *build, edge_reader *reader) {
    if (reader->vertex_count > MOST_VERTICES)
        return text_error(&reader->text, "the graph has more than %u vertices", MOST_VERTICES);
    int status = 0;
    for (edge next; (status = edge_reader_next(reader, &next)) > 0;) {
        uint32_t from = 0;
        uint32_t to = 0;
        if ((status = number_vertex(build, reader, next.from, &from)) ||
            (status = number_vertex(build, reader, next.to, &to)) ||
            (status = spool_append(&build->edges, (uint64_t)from << VERTEX_BITS | to)))
            break;
        if (build->edges.count % BATCH_EDGES == 0)
            report(build, "reading edges", reader->text.bytes_read, build->options->input_bytes);
    }
    return status;
}

static int order_vertices(builder *build, const edge_reader *reader) {
    csr_graph *graph = build->graph;
    if (reader->declares_vertices) {
        graph->vertex_count = (uint32_t)reader->vertex_count;
        return 0;
    }
    int status = vertex_map_sort(&build->vertices, &build->places);
    if (status)
        return status;
    graph->vertex_count = build->vertices.count;
    graph->ids = build->vertices.ids;
    build->vertices.ids = NULL;
    return 0;
}

/* Calls `visit` for each edge of the finished graph. */
static inline int each_edge(builder *build, const char *step,
                            int (*visit)(builder *build, uint32_t from, uint32_t to)) {
    uint64_t words[BATCH_EDGES];
    uint64_t total = build->edges.count;
    int status = 0;
    for (uint64_t first = 0; first < total && !status; first += BATCH_EDGES) {
        size_t count = total - first < BATCH_EDGES ? total - first : BATCH_EDGES;
        report(build, step, first, total);
        status = spool_read(&build->edges, first, count, words);
        for (size_t i = 0; i < count && !status; ++i) {
            uint32_t from = (uint32_t)(words[i] >> VERTEX_BITS);
            uint32_t to = (uint32_t)words[i];
            if (build->places) {
                from = build->places[from];
                to = build->places[to];
            }
            status = visit(build, from, to);
            if (!status && build->mirrored && from != to)
                status = visit(build, to, from);
        }
    }
    return status;
}

static int count_edge(builder *build, uint32_t from, uint32_t to) {
    (void)to;
    ++build->graph->offsets[from + 1];
    return 0;
}

/* Leaves the start of vertex v in offsets[v + 1]. Placing its edges moves that on to its end. */
static int count_degrees(builder *build) {
    csr_graph *graph = build->graph;
    graph->offsets = allocate(graph->vertex_count + 1ULL, sizeof *graph->offsets, "the vertices");
    if (!graph->offsets)
        return -ENOMEM;
    int status = each_edge(build, "counting edges", count_edge);
    for (uint64_t i = 1; i <= graph->vertex_count; ++i) {
        uint64_t degree = graph->offsets[i];
        graph->offsets[i] = graph->edge_count;
        graph->edge_count += degree;
    }
    return status;
}

static int place_edge(builder *build, uint32_t from, uint32_t to) {
    return scatter_put(&build->targets, build->graph->offsets[from + 1]++, to);
}

static int place_edges(builder *build) {
    csr_graph *graph = build->graph;
    int status = scatter_start(&build->targets, &graph->targets, graph->edge_count,
                               build->options->memory_bytes);
    if (status || (status = each_edge(build, "sorting edges", place_edge)))
        return status;
    return scatter_finish(&build->targets);
}

int csr_build(edge_reader *reader, const csr_options *options, csr_graph *graph) {
    *graph = (csr_graph){0};
    builder build = {.options = options,
                     .graph = graph,
                     .mirrored = options->undirected || reader->symmetric,
                     .edges = {.folder = options->folder}};
    int status = temporary_open(&graph->targets, options->folder);
    if (!status && !(status = spool_edges(&build, reader)) &&
        !(status = order_vertices(&build, reader)) && !(status = count_degrees(&build)))
        status = place_edges(&build);
    scatter_free(&build.targets);
    free(build.places);
    vertex_map_free(&build.vertices);
    spool_free(&build.edges);
    return status;
}

void csr_free(csr_graph *graph) {
    temporary_close(&graph->targets);
    free(graph->offsets);
    free(graph->ids);
    *graph = (csr_graph){0};
}

uint64_t csr_id_of(const csr_graph *graph, uint32_t vertex) {
    return graph->ids ? graph->ids[vertex] : vertex + 1ULL;
}

bool csr_find(const csr_graph *graph, uint64_t id, uint32_t *vertex) {
    if (!graph->ids) {
        *vertex = (uint32_t)(id - 1);
        return id >= 1 && id <= graph->vertex_count;
    }
    const uint64_t *found =
        bsearch(&id, graph->ids, graph->vertex_count, sizeof id, vertex_compare_ids);
    *vertex = found ? (uint32_t)(found - graph->ids) : 0;
    return found;
}
