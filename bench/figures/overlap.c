/* overlap.full_gpu: how well reads hide behind compute when no SM has room for anything else. */
#include "figures/figures.h"
#include "figures/pipeline.h"
#include "harness/gpu.h"

enum {
    /* Fewer steps than this, and filling the pipeline is most of what is measured. */
    MIN_STEPS = 6
};

/* The session's own choice of service comes first: the figure, and the times alone, use it. */
static const struct {
    hr_switch service;
    const char *name;
    const char *ratio_name;
} services[] = {{HR_AUTO, "asynchronous", OVERLAP_SERIES},
                {HR_ON, "service on", "service on / longer"},
                {HR_OFF, "service off", "service off / longer"}};

enum {
    SERVICE_COUNT = COUNT_OF(services),
    COMPUTE_ALONE = SERVICE_COUNT,
    READS_ALONE,
    SIDE_COUNT
};

struct source {
    const char *name;
    const char *path_key;
    unsigned flags;
    uint32_t reads[SCALE_COUNT];
};

static const struct source page_cache = {"page cache", "path", HR_BUFFERED, {524288, 32768, 256}};
static const struct source disk = {"disk", "disk path", HR_DIRECT, {32768, 2048, 64}};

static int choose_grid(struct trial *trial, hr_grid *grid) {
    const struct session *session = trial->session;
    *grid = (hr_grid){session->processors, 1, NULL};
    if (trial_on_gpu(trial))
        grid->block_threads = STREAM_BLOCK_THREADS;
    if (session->scale == SCALE_QUICK)
        grid->blocks = 2;
    if (session->scale != SCALE_FULL) {
        result_note(trial->result, "grid", "%u x %u threads", grid->blocks, grid->block_threads);
        return 0;
    }
    struct kernel_facts facts;
    TRY(gpu_kernel_facts(session->options.device, bench_stream_address(), STREAM_BLOCK_THREADS,
                         &facts));
    grid->blocks *= facts.blocks_per_processor;
    result_note(trial->result, "grid",
                "%u x %u threads on all %u SMs: %.0f%% occupancy, %u registers, %u B of stack",
                grid->blocks, grid->block_threads, session->processors, facts.occupancy * 100,
                facts.registers, facts.stack_bytes);
    return 0;
}

static const struct series *report_ratios(struct result *result, const struct source *source,
                                          const struct side *sides) {
    const struct series *figure = NULL;
    for (uint32_t i = 0; i < SERVICE_COUNT; i++) {
        const struct series *ratio =
            result_overlap(result, source->name, services[i].ratio_name, sides[i].series,
                           sides[COMPUTE_ALONE].series, sides[READS_ALONE].series);
        figure = figure ? figure : ratio;
    }
    return figure;
}

static int measure_source(struct trial *trial, const struct source *source, hr_grid grid,
                          const struct series **ratio) {
    const struct scratch_file *file = NULL;
    TRY(trial_data_file(trial, source->flags, &file));
    struct blocks blocks[SERVICE_COUNT];
    struct pipeline pipelines[SIDE_COUNT];
    for (uint32_t i = 0; i < SERVICE_COUNT; i++) {
        TRY(blocks_open(trial, file, HR_READ | source->flags, services[i].service,
                        i ? NULL : source->path_key, &blocks[i]));
        uint32_t warps = grid.blocks * grid.block_threads / blocks[i].lanes;
        uint32_t steps = source->reads[trial->session->scale] / warps;
        TRY(pipeline_create(&blocks[i], &bench_stream, grid, 1,
                            steps < MIN_STEPS ? MIN_STEPS : steps, &pipelines[i]));
    }
    double read_milliseconds = 0;
    uint32_t rounds = 0;
    TRY(pipeline_balance(&pipelines[0], PIPELINE_ASYNCHRONOUS, &read_milliseconds, &rounds));
    result_note(trial->result, source->name, "%u hr_read_async of 4 KiB, %u rounds on each",
                pipelines[0].arguments.count, rounds);

    struct side sides[SIDE_COUNT];
    for (uint32_t i = 0; i < SERVICE_COUNT; i++) {
        pipelines[i] = pipeline_with(&pipelines[i], PIPELINE_ASYNCHRONOUS, rounds);
        sides[i] = pipeline_side(services[i].name, &pipelines[i]);
    }
    pipelines[COMPUTE_ALONE] = pipeline_with(&pipelines[0], PIPELINE_NO_READS, rounds);
    pipelines[READS_ALONE] = pipeline_with(&pipelines[0], PIPELINE_ASYNCHRONOUS, 0);
    sides[COMPUTE_ALONE] = pipeline_side("compute alone", &pipelines[COMPUTE_ALONE]);
    sides[READS_ALONE] = pipeline_side("I/O alone", &pipelines[READS_ALONE]);
    TRY(measure_sides(trial, source->name, sides, SIDE_COUNT));
    *ratio = report_ratios(trial->result, source, sides);
    return 0;
}

int measure_overlap_full_gpu(struct trial *trial) {
    hr_grid grid;
    TRY(choose_grid(trial, &grid));
    TRY(measure_source(trial, &page_cache, grid, &trial->result->value));
    if (folder_check_disk(trial->session->folder)) {
        result_note(trial->result, disk.name, "left out: %s", hr_last_error());
        return 0;
    }
    const struct series *from_disk = NULL;
    return measure_source(trial, &disk, grid, &from_disk);
}
