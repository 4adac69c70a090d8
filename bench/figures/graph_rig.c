#include "figures/graph_rig.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

enum {
    PAGERANK_ITERATIONS = 3,
    MAX_WARM_UPS = 8
};

#define SIMULATED_DRIVE "latency=80us,iops=1000000"

static const double damping = 0.85;

/* Takes the matrix back from the device, where it is made far sooner. */
static int generate(struct graph_rig *rig, enum graph_kind kind, uint32_t scale, bool weighted) {
    struct trial *trial = rig->trial;
    struct sample *sample = &rig->samples[kind];
    struct matrix matrix;
    TRY(matrix_generate(trial, rig->context, kind, scale, NULL, &matrix));
    csr_graph *csr = &sample->csr;
    *csr = (csr_graph){.vertex_count = matrix.rows,
                       .edge_count = matrix_bytes(scale) / sizeof(struct nonzero),
                       .weights = weighted ? CSR_FLOAT32 : CSR_UNWEIGHTED,
                       .name = "the generated graph"};
    size_t count = matrix.rows + (size_t)1;
    TRY(trial_host_alloc(trial, count * sizeof(uint64_t), &csr->offsets));
    TRY(trial_host_alloc(trial, count * sizeof(double), &sample->results));
    TRY(trial_host_alloc(trial, matrix_bytes(scale), &sample->words));
    uint32_t *words = sample->words;
    TRY(hr_memcpy(rig->context, words, matrix.spmv.row_starts, count * sizeof(*words), NULL));
    for (size_t vertex = 0; vertex < count; vertex++)
        csr->offsets[vertex] = words[vertex];
    for (uint32_t vertex = 0; vertex < matrix.rows; vertex++)
        if (words[vertex + 1] - words[vertex] > words[sample->hub + 1] - words[sample->hub])
            sample->hub = vertex;
    TRY(hr_memcpy(rig->context, words, matrix.spmv.nonzeros, matrix_bytes(scale), NULL));
    for (size_t i = 0; !weighted && i < csr->edge_count; i++)
        words[i] = words[2 * i];
    return 0;
}

static int prepare(struct graph_rig *rig, uint32_t scale, enum graph_kind first_kind,
                   bool weighted) {
    uint64_t bytes = matrix_bytes(scale) / (weighted ? 1 : 2);
    TRY(trial_context(rig->trial, bytes * 3 / 2, HR_AUTO, &rig->context));
    for (uint32_t kind = first_kind; kind < GRAPH_KINDS; kind++)
        TRY(generate(rig, kind, scale, weighted));
    result_note(rig->trial->result, "graphs",
                "generated, directed, scale %u, degree 16, %g MiB of edges each; a warm cache is "
                "1.5 times that, and a cold one an eighth",
                scale, (double)bytes / MIB);
    return 0;
}

int graph_rig_run(struct trial *trial, uint32_t scale, enum graph_kind first_kind, bool weighted,
                  int (*measure)(struct graph_rig *rig)) {
    struct graph_rig rig = {.trial = trial};
    int status = prepare(&rig, scale, first_kind, weighted);
    if (!status)
        status = measure(&rig);
    for (uint32_t i = 0; i < rig.placement_count; i++)
        graph_close(&rig.placements[i].graph);
    for (uint32_t kind = 0; kind < GRAPH_KINDS; kind++)
        for (uint32_t algorithm = 0; algorithm < GRAPH_ALGORITHMS; algorithm++)
            reference_free(&rig.samples[kind].answers[algorithm]);
    return status;
}

static int need_file(struct trial *trial, struct sample *sample, struct scratch_file *file) {
    if (file->bytes)
        return 0;
    TRY(trial_file(trial, file));
    TRY(file_append(file, sample->words, csr_edge_bytes(&sample->csr)));
    if (file != &sample->on_disk)
        return 0;
    return fsync(file->descriptor) ? file_error("flush", "the benchmark's file") : file_evict(file);
}

static int need_plain(struct graph_rig *rig, struct sample *sample) {
    size_t bytes = csr_edge_bytes(&sample->csr);
    if (sample->plain)
        return 0;
    TRY(trial_alloc(rig->trial, rig->context, HR_MEMORY_DEVICE, bytes, &sample->plain));
    return hr_memcpy(rig->context, sample->plain, sample->words, bytes, NULL);
}

int graph_place(struct graph_rig *rig, enum graph_kind kind, enum medium medium,
                uint32_t line_bytes, const char *key, struct placement **placed) {
    static const hr_path paths[] = {[MEDIUM_CACHE] = HR_PATH_BUFFERED,
                                    [MEDIUM_DISK] = HR_PATH_DIRECT,
                                    [MEDIUM_SIMULATED] = HR_PATH_SIMULATED};
    struct trial *trial = rig->trial;
    struct sample *sample = &rig->samples[kind];
    struct scratch_file *file = medium == MEDIUM_DISK ? &sample->on_disk : &sample->in_memory;
    hr_context *context = rig->context;
    if (rig->placement_count == MAX_PLACEMENTS)
        return hr_set_error(-ENOSPC, "a figure may place at most %d graphs", MAX_PLACEMENTS);
    TRY(need_file(trial, sample, file));
    TRY(medium == MEDIUM_CACHE
            ? need_plain(rig, sample)
            : trial_context(trial, file->bytes / COLD_CACHE_FRACTION, HR_AUTO, &context));

    char name[TEXT_BYTES];
    snprintf(name, sizeof(name), "%s%s",
             medium == MEDIUM_SIMULATED ? "sim:" SIMULATED_DRIVE ":" : "", file->path);
    graph_options options = {.store_name = name,
                             .flags = medium == MEDIUM_DISK ? HR_DIRECT : HR_BUFFERED,
                             .line_bytes = line_bytes};
    struct placement *placement = *placed = &rig->placements[rig->placement_count++];
    *placement = (struct placement){.sample = sample, .medium = medium};
    TRY(graph_open(context, &sample->csr, &options, &placement->graph));
    placement->graph.layout.plain = medium == MEDIUM_CACHE ? sample->plain : NULL;
    const char *path = hr_store_explain(placement->graph.store);
    if (hr_store_path(placement->graph.store) != paths[medium])
        return hr_set_error(-ENOTSUP, "the store took another path than the figure measures: %s",
                            path);
    if (key)
        result_note(trial->result, key, "%s", path);
    return 0;
}

static int time_warm(const struct graph_side *side, graph_run *run, struct timer *timer) {
    hr_context *context = run->graph->context;
    hr_stats before = {0};
    /* This loads the kernels and the cache. Another graph's lines can take some passes to leave. */
    for (uint64_t pass = 0, misses = 1; pass < MAX_WARM_UPS && misses != before.misses; pass++) {
        misses = before.misses;
        TRY(graph_run_compute(run));
        TRY(hr_get_stats(context, &before, sizeof(before)));
    }
    uint32_t repeats = side->repeats ? side->repeats : 1;
    timer_start(timer);
    for (uint32_t i = 0; i < repeats; i++)
        TRY(graph_run_compute(run));
    timer_stop(timer);
    timer->seconds /= repeats;
    timer->cpu_seconds /= repeats;
    return side->form == GRAPH_PLAIN ? 0 : expect_hits(context, &before);
}

static int time_cold(struct graph_side *side, graph_run *run, struct timer *timer) {
    const device_graph *graph = run->graph;
    hr_stats before, after;
    TRY(start_cold(graph->context, graph->store, &before));
    timer_start(timer);
    TRY(graph_run_compute(run));
    timer_stop(timer);
    TRY(hr_get_stats(graph->context, &after, sizeof(after)));
    uint64_t reads = (after.bytes_read - before.bytes_read) / graph_line_bytes(graph);
    reads = reads < run->strips_swept ? reads : run->strips_swept;
    side->reads_per_second[side->runs++ % MAX_RUNS] = (double)reads / timer->seconds;
    return 0;
}

static int time_and_check(struct graph_side *side, graph_run *run, struct timer *timer) {
    struct sample *sample = side->placement->sample;
    graph_answer *answer = &sample->answers[side->algorithm];
    if (!answer->values)
        TRY(reference_solve(&sample->csr, sample->words, &run->task, answer));
    TRY(side->placement->medium == MEDIUM_CACHE ? time_warm(side, run, timer)
                                                : time_cold(side, run, timer));
    TRY(graph_run_results(run, sample->results));
    return reference_compare(&sample->csr, answer, sample->results);
}

static int run_side(void *state, struct timer *timer) {
    struct graph_side *side = state;
    graph_task task = {.algorithm = side->algorithm,
                       .form = side->form,
                       .source = side->placement->sample->hub,
                       .iterations = side->algorithm == GRAPH_PAGERANK ? PAGERANK_ITERATIONS : 1,
                       .damping = damping,
                       .processors = side->processors};
    graph_run run;
    int status = graph_run_start(&run, &side->placement->graph, &task);
    if (!status)
        status = time_and_check(side, &run, timer);
    graph_run_free(&run);
    return status;
}

struct side graph_side_of(const char *name, struct graph_side *side) {
    return (struct side){.name = name, .run = run_side, .state = side};
}
