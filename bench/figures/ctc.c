/* ctc.peak: the speed-up of asynchronous reads, against the ratio of compute time to I/O time. */
#include "figures/figures.h"
#include "figures/pipeline.h"

#include <stdio.h>

enum {
    STEP_READS = 64,
    STEPS_AHEAD = STEP_BUFFERS - 1
};

static const uint32_t steps[SCALE_COUNT] = {200, 200, 8};
static const double ratios[] = {0, 0.25, 0.5, 0.75, 0.9, 1, 1.1, 1.25, 1.5, 2};

/* Both forms at one ratio. */
struct point {
    struct pipeline synchronous;
    struct pipeline asynchronous;
    struct side sides[2];
    char name[NAME_BYTES / 2];
    double speed_up; /* in the sweep */
};

static void place_point(const struct pipeline *pipeline, double ratio, uint32_t balanced_rounds,
                        struct point *point) {
    uint32_t rounds = (uint32_t)(ratio * balanced_rounds);
    point->synchronous = pipeline_with(pipeline, PIPELINE_SYNCHRONOUS, rounds);
    point->asynchronous = pipeline_with(pipeline, PIPELINE_ASYNCHRONOUS, rounds);
    point->sides[0] = pipeline_side("synchronous", &point->synchronous);
    point->sides[1] = pipeline_side("asynchronous", &point->asynchronous);
    snprintf(point->name, sizeof(point->name), "ratio %g", ratio);
}

static int sweep(struct trial *trial, const struct pipeline *pipeline, uint32_t balanced_rounds,
                 struct point *points) {
    static const char *const columns[] = {"ratio",    "sync ms", "async ms",
                                          "speed-up", "ideal",   NULL};
    struct table *curve = result_table(trial->result, "curve", columns);
    for (uint32_t i = 0; i < COUNT_OF(ratios); i++) {
        struct point *point = &points[i];
        place_point(pipeline, ratios[i], balanced_rounds, point);
        double *cells = result_row(trial->result, curve, "%s", point->name);
        cells[0] = ratios[i];
        TRY(measure_once(&point->sides[0], &cells[1]));
        TRY(measure_once(&point->sides[1], &cells[2]));
        cells[3] = point->speed_up = cells[1] / cells[2];
        cells[4] = (1 + ratios[i]) / (ratios[i] > 1 ? ratios[i] : 1);
    }
    return 0;
}

static struct point *best_except(struct point *points, const struct point *excluded) {
    struct point *best = points + (points == excluded);
    for (struct point *point = points; point < points + COUNT_OF(ratios); point++)
        if (point != excluded && point->speed_up > best->speed_up)
            best = point;
    return best;
}

/* The sweep's own runs do not count: the best of many noisy runs would flatter the figure. */
static int measure_point(struct trial *trial, struct point *point) {
    struct result *result = trial->result;
    TRY(measure_sides(trial, point->name, point->sides, COUNT_OF(point->sides)));
    const struct series *speed_up = result_ratio(result, point->name, "speed-up",
                                                 point->sides[0].series, point->sides[1].series);
    if (!result->value || series_median(speed_up) > series_median(result->value))
        result->value = speed_up;
    return 0;
}

int measure_ctc_peak(struct trial *trial) {
    struct blocks blocks;
    TRY(blocks_open_data(trial, HR_READ | HR_DIRECT, &blocks));
    /* CPU threads have no barrier between them, so there a single thread reads a block a step. */
    bool on_gpu = trial_on_gpu(trial);
    hr_grid grid = {1, on_gpu ? STEPS_BLOCK_THREADS : 1, NULL};
    uint32_t warps = grid.block_threads / blocks.lanes, step_reads = on_gpu ? STEP_READS : 1;
    uint32_t step_count = steps[trial->session->scale];
    struct pipeline pipeline;
    TRY(pipeline_create(&blocks, &bench_steps, grid, step_reads / warps, step_count, &pipeline));
    pipeline.arguments.steps_ahead = STEPS_AHEAD;
    for (uint32_t i = 0; i < STEP_BUFFERS; i++)
        TRY(trial_group(trial, blocks.context, &pipeline.arguments.groups[i]));

    double read_milliseconds = 0;
    uint32_t rounds = 0;
    TRY(pipeline_balance(&pipeline, PIPELINE_SYNCHRONOUS, &read_milliseconds, &rounds));
    result_note(trial->result, "kernel", "1 block of %u threads, %u steps of %u cached reads",
                grid.block_threads, step_count, step_reads);
    result_note(trial->result, "ratio 1", "%.1f ms of synchronous reads, and %u rounds of compute",
                read_milliseconds, rounds);
    struct point points[COUNT_OF(ratios)];
    TRY(sweep(trial, &pipeline, rounds, points));
    /* The ideal peak is always measured, however unlucky its run in the sweep was. */
    struct point *balanced = points;
    while (ratios[balanced - points] < 1)
        balanced++;
    TRY(measure_point(trial, balanced));
    return measure_point(trial, best_except(points, balanced));
}
