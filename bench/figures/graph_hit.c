/* hit.bfs: what cache hits cost a breadth-first search. */
#include <stdio.h>

#include "figures/figures.h"
#include "figures/graph_rig.h"

static const struct {
    uint32_t scale;
    uint32_t searches; /* in one run */
} sizes[SCALE_COUNT] = {{22, 10}, {18, 2}, {13, 1}};

static const uint32_t line_sizes[] = {4 << 10, 16 << 10};

/* The fastest series so far, on plain memory and through the cache. */
struct best {
    const struct series *plain;
    const struct series *cached;
};

static void keep_faster(const struct series **best, const struct series *series) {
    if (!*best || series_median(series) < series_median(*best))
        *best = series;
}

static int measure_placement(struct trial *trial, const struct placement *placement,
                             const char *name, struct best *best) {
    uint32_t searches = sizes[trial->session->scale].searches;
    struct graph_side forms[] = {{placement, GRAPH_BFS, GRAPH_PLAIN, .repeats = searches},
                                 {placement, GRAPH_BFS, GRAPH_SYNC, .repeats = searches},
                                 {placement, GRAPH_BFS, GRAPH_ASYNC, .repeats = searches}};
    struct side sides[] = {graph_side_of("plain", &forms[0]), graph_side_of("spans", &forms[1]),
                           graph_side_of("asynchronous", &forms[2])};
    char setting[NAME_BYTES];
    snprintf(setting, sizeof(setting), "%s, %u B lines", name, graph_line_bytes(&placement->graph));
    TRY(measure_sides(trial, setting, sides, COUNT_OF(sides)));
    keep_faster(&best->plain, sides[0].series);
    keep_faster(&best->cached, sides[1].series);
    return 0;
}

/* Both graphs are open in a cache that has room for one and a half. */
static int measure(struct graph_rig *rig) {
    struct result *result = rig->trial->result;
    struct best best[GRAPH_KINDS] = {0};
    for (uint32_t size = 0; size < COUNT_OF(line_sizes); size++) {
        struct placement *placements[GRAPH_KINDS];
        for (uint32_t kind = 0; kind < GRAPH_KINDS; kind++)
            TRY(graph_place(rig, kind, MEDIUM_CACHE, line_sizes[size], size || kind ? NULL : "path",
                            &placements[kind]));
        for (uint32_t kind = 0; kind < GRAPH_KINDS; kind++)
            TRY(measure_placement(rig->trial, placements[kind], graph_names[kind], &best[kind]));
        for (uint32_t kind = 0; kind < GRAPH_KINDS; kind++)
            graph_close(&placements[kind]->graph);
    }
    for (uint32_t kind = 0; kind < GRAPH_KINDS; kind++) {
        const struct series *cost = result_ratio(result, graph_names[kind], "time of spans / plain",
                                                 best[kind].cached, best[kind].plain);
        if (!result->value || series_median(cost) > series_median(result->value))
            result->value = cost;
    }
    return 0;
}

int measure_hit_bfs(struct trial *trial) {
    return graph_rig_run(trial, sizes[trial->session->scale].scale, GRAPH_UNIFORM, false, measure);
}
