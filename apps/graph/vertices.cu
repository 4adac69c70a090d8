/* The kernels that run between sweeps. */
#include "apps/graph/visit.h"

HR_KERNEL(graph_start, graph_arguments) {
    const graph_layout *graph = &arguments.graph;
    graph_algorithm algorithm = arguments.algorithm;
    if (thread.index == 0) {
        graph_counters zeros = {{0, 0}, {0, 0}, {0, 0}, 0};
        *arguments.counters = zeros;
    }
    for (uint64_t vertex = thread.index; vertex < graph->vertex_count; vertex += thread.count) {
        if (is_search(algorithm))
            arguments.labels[vertex] = vertex == arguments.source ? 0 : GRAPH_NONE;
        if (is_search(algorithm) && vertex % GRAPH_RUN_VERTICES == 0)
            arguments.touched[vertex / GRAPH_RUN_VERTICES] =
                vertex / GRAPH_RUN_VERTICES == arguments.source / GRAPH_RUN_VERTICES;
        if (algorithm == GRAPH_SSSP)
            arguments.values[vertex] = vertex == arguments.source ? 0 : INFINITY_BITS;
        if (algorithm == GRAPH_CC)
            arguments.labels[vertex] = (uint32_t)vertex;
        if (algorithm == GRAPH_SPMV)
            arguments.sums[vertex] = bits_of(1);
    }
    /* A computation that failed has left its marks. */
    for (uint64_t strip = thread.index; is_search(algorithm) && strip < graph->strip_count;
         strip += thread.count)
        arguments.needed[strip] = 0;
}

/* A lane marks its vertex's first strip. The rest of a hub's are shared among the warp. */
HR_INLINE void mark_vertex(const graph_arguments *run, uint64_t vertex) {
    const graph_layout *graph = &run->graph;
    uint32_t first = 0;
    uint32_t last = 0;
    if (vertex < graph->vertex_count && run->labels[vertex] == run->round &&
        graph->offsets[vertex] < graph->offsets[vertex + 1]) {
        first = (uint32_t)(graph->offsets[vertex] >> graph->strip_shift);
        last = (uint32_t)((graph->offsets[vertex + 1] - 1) >> graph->strip_shift);
        hr_atomic_store32(&run->needed[first], 1, HR_RELAXED);
    }
    for (uint32_t hubs = hr_ballot(WHOLE_WARP, first < last); hubs; hubs &= hubs - 1) {
        uint32_t start = hr_shuffle(WHOLE_WARP, first, hr_first(hubs)) + 1;
        uint32_t stop = hr_shuffle(WHOLE_WARP, last, hr_first(hubs));
        for (uint32_t strip = start + hr_lane(); strip <= stop; strip += HR_WARP_SIZE)
            hr_atomic_store32(&run->needed[strip], 1, HR_RELAXED);
    }
}

/* A warp takes a run of vertices. */
HR_KERNEL(graph_mark, graph_arguments) {
    for (uint64_t at = thread.index / HR_WARP_SIZE;
         at * GRAPH_RUN_VERTICES < arguments.graph.vertex_count;
         at += thread.count / HR_WARP_SIZE) {
        if (!hr_any(WHOLE_WARP, hr_lane() == 0 && arguments.touched[at]))
            continue;
        if (hr_lane() == 0)
            arguments.touched[at] = 0;
        for (uint32_t i = hr_lane(); i < GRAPH_RUN_VERTICES; i += HR_WARP_SIZE)
            mark_vertex(&arguments, at * GRAPH_RUN_VERTICES + i);
    }
}

HR_KERNEL(graph_collect, graph_arguments) {
    uint32_t *listed = arguments.counters->listed;
    uint32_t count = arguments.graph.strip_count;
    if (thread.index == 0)
        listed[(arguments.round + 1) % 2] = 0;
    for (uint64_t strip = thread.index; strip - hr_lane() < count; strip += thread.count) {
        bool needed = strip < count && arguments.needed[strip];
        uint32_t place = warp_take(&listed[arguments.round % 2], needed);
        if (needed) {
            arguments.needed[strip] = 0;
            arguments.list[place] = (uint32_t)strip;
        }
    }
}

HR_INLINE uint64_t fixed_rank(double rank) {
    return (uint64_t)(rank * GRAPH_WHOLE_RANK +
                      0.5); /* NOLINT(bugprone-incorrect-roundings): >= 0 */
}

/* What vertices without edges held in the last round is spread over all. The host zeroes the sum.
 */
HR_INLINE void advance_ranks(const graph_arguments *run, hr_thread thread) {
    const graph_layout *graph = &run->graph;
    uint64_t *dangling = run->counters->dangling;
    double damping = run->round ? run->damping : 0;
    double spread = (double)dangling[(run->round + 1) % 2] / GRAPH_WHOLE_RANK;
    double base = (1 - damping + damping * spread) / graph->vertex_count;
    uint64_t held = 0;
    for (uint64_t vertex = thread.index; vertex < graph->vertex_count; vertex += thread.count) {
        double rank = base + damping * ((double)run->sums[vertex] / GRAPH_WHOLE_RANK);
        uint64_t degree = graph->offsets[vertex + 1] - graph->offsets[vertex];
        run->sums[vertex] = 0;
        if (run->round == run->last_round)
            run->values[vertex] = bits_of(rank);
        else if (degree)
            run->values[vertex] = fixed_rank(rank / (double)degree);
        else
            held += fixed_rank(rank);
    }
    if (held)
        hr_atomic_bump64(&dangling[run->round % 2], held, HR_RELAXED);
}

HR_KERNEL(graph_advance, graph_arguments) {
    if (arguments.algorithm == GRAPH_PAGERANK) {
        advance_ranks(&arguments, thread);
        return;
    }
    for (uint64_t at = thread.index; at < arguments.graph.vertex_count; at += thread.count) {
        if (arguments.algorithm == GRAPH_SPMV) {
            arguments.values[at] = arguments.sums[at];
            arguments.sums[at] = 0;
        } else if (arguments.round) {
            uint32_t root = find_root(arguments.labels, (uint32_t)at);
            hr_atomic_min32(&arguments.labels[at], root, HR_RELAXED);
        }
    }
}
