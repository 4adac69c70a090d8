#include "apps/graph/formats/csr.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "apps/graph/formats/csr_hash.h"
#include "apps/graph/formats/vertex_map.h"
#include "base/host.h"
#include "headrace/headrace.h"

enum {
    MIB = 1 << 20
};

int csr_check_memory(uint64_t vertex_count, uint64_t vertex_bytes) {
    struct sysinfo machine;
    struct rlimit limit;
    if (sysinfo(&machine) || getrlimit(RLIMIT_RSS, &limit))
        return 0;
    uint64_t usable = hr_memory_bytes() + (uint64_t)machine.totalswap * machine.mem_unit;
    uint64_t maximum = MIN(usable, limit.rlim_cur);
    if (vertex_count * vertex_bytes <= maximum)
        return 0;
    return hr_set_error(-ENOMEM,
                        "the graph's %" PRIu64 " vertices need at least %" PRIu64
                        " MiB of memory, but %s %" PRIu64 " MiB",
                        vertex_count, howmany(vertex_count * vertex_bytes, MIB),
                        maximum < usable ? "ulimit -m allows" : "this process may use",
                        maximum / MIB);
}

void csr_free(csr_graph *graph) {
    temporary_close(&graph->sorted);
    free(graph->offsets);
    free(graph->ids);
    *graph = (csr_graph){0};
}

uint64_t csr_id_of(const csr_graph *graph, uint32_t vertex) {
    return graph->ids ? graph->ids[vertex] : graph->first_id + vertex;
}

bool csr_find(const csr_graph *graph, uint64_t id, uint32_t *vertex) {
    if (!graph->ids) {
        *vertex = (uint32_t)(id - graph->first_id);
        return id >= graph->first_id && id - graph->first_id < graph->vertex_count;
    }
    const uint64_t *found =
        bsearch(&id, graph->ids, graph->vertex_count, sizeof id, vertex_compare_ids);
    *vertex = found ? (uint32_t)(found - graph->ids) : 0;
    return found;
}

uint32_t csr_edge_words(const csr_graph *graph) {
    return 1 + (graph->weights != CSR_UNWEIGHTED) + (graph->weights == CSR_FLOAT64);
}

uint64_t csr_edge_bytes(const csr_graph *graph) {
    return graph->edge_count * csr_edge_words(graph) * sizeof(uint32_t);
}

double csr_weight(const csr_graph *graph, const uint32_t *words) {
    float narrow = 0;
    double wide = 1;
    if (graph->weights == CSR_INT32)
        return (int32_t)words[1];
    if (graph->weights == CSR_FLOAT32) {
        memcpy(&narrow, words + 1, sizeof narrow);
        return narrow;
    }
    if (graph->weights == CSR_FLOAT64)
        memcpy(&wide, words + 1, sizeof wide);
    return wide;
}

int csr_read(const csr_graph *graph, uint64_t offset, void *to, uint64_t bytes) {
    return file_read(graph->descriptor, offset, to, bytes, "read", graph->name);
}

uint64_t csr_checksum(const void *data, uint64_t bytes, uint64_t position) {
    uint64_t sum = 0;
    for (uint64_t at = 0; at < bytes; at += sizeof(uint32_t)) {
        uint32_t word = 0;
        memcpy(&word, (const char *)data + at, sizeof word);
        sum += csr_hash(++position, word);
    }
    return sum;
}

int csr_check_block(const csr_graph *graph, uint64_t block, uint64_t sum) {
    uint64_t stored = 0;
    int status = csr_read(graph, graph->edges_at + csr_edge_bytes(graph) + block * sizeof stored,
                          &stored, sizeof stored);
    if (status || sum == stored)
        return status;
    return hr_set_error(-EBADMSG, "%s is damaged: its edges do not match their checksum",
                        graph->name);
}

/* Reads at most CSR_BLOCK_EDGES, and adds their share of a checksum to `sum`. */
static int read_edges(const csr_graph *graph, uint64_t first, size_t count, uint32_t *words,
                      uint64_t *sum) {
    uint64_t stride = csr_edge_words(graph);
    size_t edge_bytes = stride * sizeof *words;
    int status = csr_read(graph, graph->edges_at + first * edge_bytes, words, count * edge_bytes);
    if (!status && graph->block_edges)
        *sum += csr_checksum(words, count * edge_bytes, first * stride);
    return status;
}

int csr_sum_edges(const csr_graph *graph, uint64_t first, uint64_t count, uint64_t *sum) {
    uint32_t words[CSR_BLOCK_EDGES * CSR_MAX_EDGE_WORDS];
    int status = 0;
    for (uint64_t done = 0; done < count && !status; done += CSR_BLOCK_EDGES)
        status = read_edges(graph, first + done, MIN(count - done, CSR_BLOCK_EDGES), words, sum);
    return status;
}

static int check_targets(const csr_graph *graph, uint64_t first, size_t count,
                         const uint32_t *words) {
    size_t stride = csr_edge_words(graph);
    for (size_t i = 0; i < count; ++i)
        if (words[i * stride] >= graph->vertex_count)
            return hr_set_error(-EBADMSG, "%s is damaged: edge %" PRIu64 " leads to no vertex",
                                graph->name, first + i);
    return 0;
}

int csr_scan(const csr_graph *graph, csr_progress *progress, csr_visitor *visit, void *state) {
    uint32_t words[CSR_BLOCK_EDGES * CSR_MAX_EDGE_WORDS];
    uint64_t sum = 0;
    int status = 0;
    for (uint64_t first = 0; first < graph->edge_count && !status; first += CSR_BLOCK_EDGES) {
        size_t count = MIN(graph->edge_count - first, CSR_BLOCK_EDGES);
        uint64_t end = first + count;
        if (progress)
            progress("reading edges", first, graph->edge_count);
        if ((status = read_edges(graph, first, count, words, &sum)) ||
            (status = check_targets(graph, first, count, words)))
            break;
        if (graph->block_edges && (end % graph->block_edges == 0 || end == graph->edge_count)) {
            status = csr_check_block(graph, first / graph->block_edges, sum);
            sum = 0;
        }
        if (!status && visit)
            status = visit(state, first, count, words);
    }
    return status;
}
