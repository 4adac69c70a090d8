/* ctc.timeline: a few steps of ctc.peak's kernel at ratio 1, with the times that it measured. */
#include <math.h>

#include "figures/figures.h"
#include "figures/pipeline.h"

enum {
    STEPS = 16,
    STEP_READS = 64
};

struct form {
    struct pipeline pipeline;
    struct step_times (*times)[STEPS]; /* of each run */
    uint32_t runs;
};

static int run_form(void *state, struct timer *timer) {
    struct form *form = state;
    struct side plain = pipeline_side("", &form->pipeline);
    TRY(plain.run(plain.state, timer));
    return hr_memcpy(form->pipeline.blocks->context, form->times[form->runs++],
                     form->pipeline.arguments.times, sizeof(*form->times), NULL);
}

static double since_start(const struct step_times *times, uint64_t time) {
    return (double)(time - times[0].issued) * 1e-6;
}

/* Gives the time of each run by the kernel's clock, and tabulates the run nearest their median. */
static const struct series *report_form(struct result *result, const char *name,
                                        const struct form *form) {
    static const char *const columns[] = {"reads start ms",
                                          "reads end ms",
                                          "wait start ms",
                                          "wait end ms",
                                          "compute start ms",
                                          "compute end ms",
                                          NULL};
    struct series *lengths = result_series(result, "in the kernel", name, "ms");
    for (; lengths->runs < form->runs; lengths->runs++) {
        const struct step_times *times = form->times[lengths->runs];
        lengths->values[lengths->runs] = since_start(times, times[STEPS - 1].computed);
    }
    double median = series_median(lengths);
    uint32_t typical = 0;
    for (uint32_t run = 0; run < lengths->runs; run++)
        if (fabs(lengths->values[run] - median) < fabs(lengths->values[typical] - median))
            typical = run;

    const struct step_times *times = form->times[typical];
    struct table *table = result_table(result, name, columns);
    for (uint32_t step = 0; step < STEPS; step++) {
        const struct step_times *at = &times[step];
        uint64_t ends[] = {at->issued, at->landed, at->waiting,
                           at->landed, at->landed, at->computed};
        double *cells = result_row(result, table, "step %u", step + 1);
        for (uint32_t i = 0; i < COUNT_OF(ends); i++)
            cells[i] = since_start(times, ends[i]);
    }
    return lengths;
}

int measure_ctc_timeline(struct trial *trial) {
    static const char *const names[] = {"synchronous", "asynchronous"};
    struct result *result = trial->result;
    struct blocks blocks;
    TRY(blocks_open_data(trial, HR_READ | HR_DIRECT, &blocks));
    bool on_gpu = trial_on_gpu(trial);
    hr_grid grid = {1, on_gpu ? STEPS_BLOCK_THREADS : 1, NULL};
    uint32_t warps = grid.block_threads / blocks.lanes, step_reads = on_gpu ? STEP_READS : 1;
    struct pipeline pipeline;
    TRY(pipeline_create(&blocks, &bench_steps_timed, grid, step_reads / warps, STEPS, &pipeline));
    struct pipeline_arguments *arguments = &pipeline.arguments;
    arguments->steps_ahead = STEP_BUFFERS - 1;
    for (uint32_t i = 0; i < STEP_BUFFERS; i++)
        TRY(trial_group(trial, blocks.context, &arguments->groups[i]));
    TRY(trial_alloc(trial, blocks.context, HR_MEMORY_DEVICE, STEPS * sizeof(struct step_times),
                    &arguments->times));

    double read_milliseconds = 0;
    uint32_t rounds = 0;
    TRY(pipeline_balance(&pipeline, PIPELINE_SYNCHRONOUS, &read_milliseconds, &rounds));
    result_note(result, "kernel",
                "1 block of %u threads, %d steps of %u cached reads and %u rounds",
                grid.block_threads, STEPS, step_reads, rounds);
    result_note(result, "reads", "a step's reads count as ended when the kernel's wait returns");
    struct form forms[] = {{.pipeline = pipeline_with(&pipeline, PIPELINE_SYNCHRONOUS, rounds)},
                           {.pipeline = pipeline_with(&pipeline, PIPELINE_ASYNCHRONOUS, rounds)}};
    struct side sides[COUNT_OF(forms)];
    for (uint32_t i = 0; i < COUNT_OF(forms); i++) {
        TRY(trial_host_alloc(trial, trial->session->runs * sizeof(*forms->times), &forms[i].times));
        sides[i] = (struct side){.name = names[i], .run = run_form, .state = &forms[i]};
    }
    TRY(measure_sides(trial, "from the host", sides, COUNT_OF(sides)));
    const struct series *synchronous = report_form(result, names[0], &forms[0]);
    const struct series *asynchronous = report_form(result, names[1], &forms[1]);
    result->value = result_ratio(result, "in the kernel", "speed-up", synchronous, asynchronous);
    return 0;
}
