#include "figures/pipeline.h"

#include <errno.h>

enum {
    BALANCE_READ_RUNS = 3,
    BALANCE_COMPUTE_RUNS = 4,
    FIRST_ROUNDS = 64,
    MAX_ROUNDS = 1 << 28
};

int pipeline_create(struct blocks *blocks, const hr_kernel *kernel, hr_grid grid,
                    uint32_t warp_reads, uint32_t steps, struct pipeline *pipeline) {
    size_t threads = (size_t)grid.blocks * grid.block_threads;
    size_t step_reads = threads / blocks->lanes * warp_reads;
    *pipeline = (struct pipeline){blocks, kernel, grid,
                                  .arguments = {.view = hr_view_of(blocks->store),
                                                .ids = blocks->device_ids,
                                                .count = (uint32_t)(step_reads * steps),
                                                .warp_reads = warp_reads}};
    struct pipeline_arguments *arguments = &pipeline->arguments;
    struct trial *trial = blocks->trial;
    hr_context *context = blocks->context;
    TRY(trial_alloc(trial, context, HR_MEMORY_DEVICE, STEP_BUFFERS * step_reads * BLOCK_BYTES,
                    &arguments->buffers));
    TRY(trial_alloc(trial, context, HR_MEMORY_DEVICE, threads * sizeof(float), &arguments->sums));
    return trial_alloc(trial, context, HR_MEMORY_DEVICE, sizeof(struct pipeline_counters),
                       &arguments->counters);
}

struct pipeline pipeline_with(const struct pipeline *pipeline, enum pipeline_mode mode,
                              uint32_t rounds) {
    struct pipeline variant = *pipeline;
    variant.arguments.mode = mode;
    variant.arguments.rounds = rounds;
    return variant;
}

static int run_pipeline(void *state, struct timer *timer) {
    const struct pipeline *pipeline = state;
    const struct pipeline_arguments *arguments = &pipeline->arguments;
    hr_context *context = pipeline->blocks->context;
    struct pipeline_counters counters = {0};
    hr_stats before;
    TRY(blocks_draw(pipeline->blocks, arguments->count));
    TRY(hr_memcpy(context, arguments->counters, &counters, sizeof(counters), NULL));
    TRY(start_cold(context, pipeline->blocks->store, &before));
    timer_start(timer);
    TRY(run_kernel(context, pipeline->kernel, pipeline->grid, arguments));
    timer_stop(timer);
    TRY(hr_memcpy(context, &counters, arguments->counters, sizeof(counters), NULL));
    if (counters.wrong_words || counters.consumed != arguments->count)
        return hr_set_error(-EBADMSG, "%u words arrived wrong, in %u blocks of %u",
                            counters.wrong_words, counters.consumed, arguments->count);
    if (arguments->mode == PIPELINE_NO_READS)
        return 0;
    return expect_misses(context, &before, (uint64_t)arguments->count * BLOCK_BYTES);
}

struct side pipeline_side(const char *name, struct pipeline *pipeline) {
    return (struct side){.name = name, .run = run_pipeline, .state = pipeline};
}

static int time_once(const struct pipeline *pipeline, enum pipeline_mode mode, uint32_t rounds,
                     double *milliseconds) {
    struct pipeline variant = pipeline_with(pipeline, mode, rounds);
    struct side side = pipeline_side("calibration", &variant);
    return measure_once(&side, milliseconds);
}

int pipeline_balance(const struct pipeline *pipeline, enum pipeline_mode mode, double *milliseconds,
                     uint32_t *rounds) {
    struct series reads = {.runs = BALANCE_READ_RUNS};
    for (uint32_t run = 0; run < reads.runs; run++)
        TRY(time_once(pipeline, mode, 0, &reads.values[run]));
    *milliseconds = series_median(&reads);
    /* Time is not quite in proportion to the rounds, so the estimate is refined. */
    *rounds = FIRST_ROUNDS;
    for (int run = 0; run < BALANCE_COMPUTE_RUNS; run++) {
        double compute = 0;
        TRY(time_once(pipeline, PIPELINE_NO_READS, *rounds, &compute));
        double estimate = *rounds * *milliseconds / compute + 0.5;
        *rounds = estimate < 1 ? 1 : estimate > MAX_ROUNDS ? MAX_ROUNDS : (uint32_t)estimate;
    }
    return 0;
}
