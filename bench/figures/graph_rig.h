/* What the graph figures share: generated graphs, the places where their edges can lie, and checked
 * runs of the algorithms in workloads/graph. */
#ifndef BENCH_FIGURES_GRAPH_RIG_H
#define BENCH_FIGURES_GRAPH_RIG_H

#include "apps/graph/reference.h"
#include "figures/matrix.h"

enum medium {
    MEDIUM_CACHE, /* the cache holds the graph, and so does plain device memory */
    MEDIUM_DISK,
    MEDIUM_SIMULATED
};

enum {
    MAX_PLACEMENTS = 8,
    COLD_CACHE_FRACTION = 8
};

struct sample {
    csr_graph csr;
    uint32_t *words; /* the edges, in host memory */
    uint32_t *plain; /* and in device memory, once a placement needs them */
    uint32_t hub;    /* where searches start */
    struct scratch_file on_disk;
    struct scratch_file in_memory;
    graph_answer answers[GRAPH_ALGORITHMS];
    double *results;
};

struct placement {
    struct sample *sample;
    enum medium medium;
    device_graph graph;
};

struct graph_rig {
    struct trial *trial;
    hr_context *context; /* for MEDIUM_CACHE, and for generating */
    struct sample samples[GRAPH_KINDS];
    struct placement placements[MAX_PLACEMENTS];
    uint32_t placement_count;
};

/* Runs `measure` on a rig whose graphs have 2^scale vertices, and frees what the trial does not.
 * The graphs are those from `first_kind` on. */
int graph_rig_run(struct trial *trial, uint32_t scale, enum graph_kind first_kind, bool weighted,
                  int (*measure)(struct graph_rig *rig));

/* A cold medium gets a context of its own, whose cache is an eighth of the edges. With a `key`, the
 * store's explanation is noted under it. */
int graph_place(struct graph_rig *rig, enum graph_kind kind, enum medium medium,
                uint32_t line_bytes, const char *key, struct placement **placed);

struct graph_side {
    const struct placement *placement;
    graph_algorithm algorithm;
    graph_form form;
    uint32_t processors; /* 0 for all */
    uint32_t repeats;    /* in one timing, on a warm medium; 0 for one */
    /* Of each cold run so far. A line that was read twice in one sweep counts once. */
    double reads_per_second[MAX_RUNS];
    uint32_t runs;
};

/* The side's values are milliseconds. */
struct side graph_side_of(const char *name, struct graph_side *side);

#endif
