#include "workloads/bfs.h"

#include <errno.h>
#include <string.h>

enum {
    /* Edges for one thread. A CPU thread pays for each span alone, so it takes more at once. */
    GPU_SHARE = 32,
    CPU_SHARE = 1024,
    /* A frontier with more than this fraction of the vertices is worth a pass over them all to put
     * it in order: then it sweeps the edges once, however small the cache. */
    ORDERED_FRACTION = 256
};

typedef struct search {
    const device_graph *graph;
    bfs_arguments arguments;
    void *memory;
    /* The frontier, in each queue. */
    uint32_t heads[BFS_TIERS];
    uint32_t tails[BFS_TIERS];
} search;

/* The most vertices that can have the degree of a tier. */
static uint64_t queue_room(const search *run, int tier) {
    uint64_t least_degree =
        tier ? (uint64_t)run->arguments.share << ((tier - 1) * BFS_TIER_BITS) : 1;
    uint64_t room = run->graph->edge_count / least_degree;
    return room < run->graph->vertex_count ? room : run->graph->vertex_count;
}

static int allocate_search(search *run) {
    bfs_arguments *arguments = &run->arguments;
    uint64_t words = (uint64_t)arguments->vertex_count + BFS_TIERS;
    for (int tier = 0; tier < BFS_TIERS; ++tier)
        words += queue_room(run, tier);
    int status =
        hr_alloc(run->graph->context, HR_MEMORY_DEVICE, words * sizeof(uint32_t), &run->memory);
    if (status)
        return status;
    arguments->levels = run->memory;
    uint32_t *next = arguments->levels + arguments->vertex_count;
    for (int tier = 0; tier < BFS_TIERS; ++tier) {
        arguments->queues[tier] = next;
        next += queue_room(run, tier);
    }
    arguments->tails = next;
    return 0;
}

static int launch(const search *run, const hr_kernel *kernel, uint64_t items) {
    hr_context *context = run->graph->context;
    return hr_launch(context, kernel, hr_grid_for(context, items), &run->arguments);
}

static int read_tails(search *run) {
    hr_context *context = run->graph->context;
    int status = hr_sync(context, NULL);
    if (status)
        return status;
    return hr_memcpy(context, run->tails, run->arguments.tails, sizeof run->tails, NULL);
}

/* Queues the frontier anew, over what is there of it. */
static int collect(search *run) {
    int status =
        hr_memcpy(run->graph->context, run->arguments.tails, run->heads, sizeof run->heads, NULL);
    if (status || (status = launch(run, &bfs_collect, run->arguments.vertex_count)))
        return status;
    return read_tails(run);
}

static int expand(search *run) {
    bfs_arguments *arguments = &run->arguments;
    int status = 0;
    for (int tier = 0; tier < BFS_TIERS && !status; ++tier) {
        arguments->frontier = arguments->queues[tier] + run->heads[tier];
        arguments->frontier_count = run->tails[tier] - run->heads[tier];
        arguments->team_bits = (uint32_t)tier * BFS_TIER_BITS;
        if (arguments->frontier_count)
            status = launch(run, &bfs_expand,
                            (uint64_t)arguments->frontier_count << arguments->team_bits);
    }
    memcpy(run->heads, run->tails, sizeof run->heads);
    ++arguments->level;
    int waited = read_tails(run);
    return waited ? waited : status;
}

static uint64_t sum(const uint32_t *counts) {
    uint64_t total = 0;
    for (int tier = 0; tier < BFS_TIERS; ++tier)
        total += counts[tier];
    return total;
}

int bfs_run(const device_graph *graph, uint32_t source, uint32_t *levels,
            void (*progress)(const char *step, uint64_t done, uint64_t total)) {
    if (source >= graph->vertex_count)
        return hr_set_error(-ERANGE, "the source is not a vertex of the graph");
    for (uint32_t vertex = 0; vertex < graph->vertex_count; ++vertex)
        levels[vertex] = vertex == source ? 0 : BFS_UNREACHED;
    if (!graph->edge_count)
        return 0;

    hr_context *context = graph->context;
    size_t bytes = graph->vertex_count * sizeof *levels;
    search run = {.graph = graph,
                  .arguments = {
                      .targets = hr_view_of(graph->targets),
                      .offsets = graph->offsets,
                      .vertex_count = graph->vertex_count,
                      .share = hr_device_of(context) == HR_DEVICE_CPU ? CPU_SHARE : GPU_SHARE,
                  }};
    int status = allocate_search(&run);
    if (!status && !(status = hr_memcpy(context, run.arguments.levels, levels, bytes, NULL)))
        status = collect(&run);
    for (uint64_t size = 0; !status && (size = sum(run.tails) - sum(run.heads));) {
        if (progress)
            progress("searching", sum(run.heads), graph->vertex_count);
        if (size > 1 && size > graph->vertex_count / ORDERED_FRACTION)
            status = collect(&run);
        if (!status)
            status = expand(&run);
    }
    if (!status)
        status = hr_memcpy(context, levels, run.arguments.levels, bytes, NULL);
    hr_free(context, run.memory);
    return status;
}
