/* headrace dlrm */
#include <errno.h>
#include <inttypes.h>

#include "apps/common/json_output.h"
#include "apps/common/progress.h"
#include "apps/dlrm/command.h"

static const char about[] =
    "Writes a DLRM's click probability for each row of a Criteo file to OUT, one a line.\n"
    "The embedding tables stay on storage, and the next batch's rows are fetched while\n"
    "this one computes. FILE is tab-, comma- or semicolon-separated, or - for standard\n"
    "input.\n"
    "\n"
    "Without --weights the model is random, and without tables a small random one is\n"
    "made. Such a run measures speed, not accuracy.";

enum {
    DEFAULT_BATCH = 2048,
    MAX_FETCH_PROCESSORS = 1024
};

static int load_rows(void *state, uint64_t step, dlrm_inputs inputs) {
    (void)step;
    dlrm_job *run = state;
    size_t row_ids = (size_t)CRITEO_CATEGORIES * run->tables.embedding_pieces;
    size_t count = 0;
    int status = 0;
    for (criteo_row row; count < run->batch && (status = criteo_next(&run->reader, &row)) > 0;
         ++count)
        dlrm_encode(&run->tables, &row, inputs.dense + count * CRITEO_COUNTS,
                    inputs.ids + count * row_ids);
    progress_show("scoring", run->reader.text.bytes_read, run->work.input_bytes);
    return status < 0 ? status : (int)count;
}

static int write_probabilities(void *state, uint64_t step, const float *probabilities,
                               uint32_t samples) {
    (void)step;
    dlrm_job *run = state;
    int status = 0;
    for (uint32_t i = 0; i < samples && !status; ++i)
        status = output_print(&run->work.output, "%.9g\n", probabilities[i]);
    return status;
}

static int score(dlrm_job *run) {
    job *work = &run->work;
    dlrm_form form = {.asynchronous = !run->synchronous,
                      .prefetches = !run->fetch_processors,
                      .processors = (uint32_t)run->fetch_processors};
    dlrm_feed feed = {load_rows, write_probabilities, NULL, run, .passes = 1};
    int status =
        criteo_open(&run->reader, work->input, work->input_name,
                    run->leading > CRITEO_MAX_LEADING ? CRITEO_GUESS_LEADING : (int)run->leading);
    if (status || (status = dlrm_job_open_model(run)) ||
        (status = dlrm_open(&run->engine, work->context, &run->model, &run->tables,
                            (uint32_t)run->batch)) ||
        (status = dlrm_prepare(&run->engine, form)))
        return status;
    double start = job_seconds(work);
    if ((status = dlrm_run(&run->engine, form, &feed)))
        return status;
    run->seconds = job_seconds(work) - start;
    status = job_finish(work, run->tables.pieces.store,
                        "%" PRIu64 " rows with %" PRIu64 " empty categories", run->reader.rows,
                        run->reader.empty_categories);
    return status ? status : dlrm_job_report(run);
}

static int check_options(dlrm_job *run, const char *output_name, const char *const *hidden) {
    static const char *const defaults[DLRM_MLPS] = {"512-256-64", "512-256"};
    const table_input *input = &run->input;
    if (run->weights && (hidden[DLRM_BOTTOM] || hidden[DLRM_TOP] || run->width))
        return hr_set_error(-EINVAL, "--bottom, --top and --width do not go with --weights");
    if (!input->source.name &&
        (input->source.tensor || input->type || input->shape || input->offset))
        return hr_set_error(-EINVAL, "--tensor, --dtype, --shape and --offset describe a --table");
    if (has_suffix(output_name, ".npy") || has_suffix(output_name, SAFETENSORS_SUFFIX))
        return hr_set_error(-EINVAL, "the output is text, one probability a line; rename it");
    if (run->json && (strcmp(output_name, "-") == 0 || strcmp(output_name, "/dev/stdout") == 0))
        return hr_set_error(-EINVAL, "--json takes standard output; name a file with -o");
    int status = run->json ? json_output_check() : 0;
    for (int i = 0; i < DLRM_MLPS && !status; ++i)
        status = dlrm_parse_hidden(hidden[i] ? hidden[i] : defaults[i], &run->hidden[i]);
    return status ? status : table_input_parse(&run->input);
}

int dlrm_main(int argc, char **argv) {
    dlrm_job run = {.batch = DEFAULT_BATCH, .leading = UINT64_MAX};
    job_init(&run.work);
    const char *file = NULL;
    const char *output_name = NULL;
    const char *hidden[DLRM_MLPS] = {NULL};
    const option_spec options[] = {
        {"output", "the text file, or - for standard output", "OUT", .text = &output_name,
         .letter = 'o', .required = true},
        {"json", "print a summary on standard output", .flag = &run.json},
        {"weights", "safetensors, with bot_l, top_l and perhaps emb_l", "FILE",
         .text = &run.weights},
        {"table", "one array, whose 26 equal parts are the tables", "TABLE",
         .text = &run.input.source.name},
        TABLE_INPUT_OPTIONS(run.input),
        {"seed", "of random weights and tables (default: 0)", .integer = &run.seed},
        {"bottom", "their hidden layers (default: 512-256-64)", "WIDTHS", .text = &hidden[0]},
        {"top", "likewise (default: 512-256)", "WIDTHS", .text = &hidden[1]},
        {"width", "of an embedding (default: the table's, or 16)", .integer = &run.width,
         .minimum = 1, .maximum = DLRM_MAX_WIDTH},
        {"batch", "rows at a time (default: 2048)", .integer = &run.batch, .minimum = 1,
         .maximum = DLRM_MAX_BATCH},
        {"sync", "fetch a batch only after the one before is computed", .flag = &run.synchronous},
        {"fetch-sms", "fetch on only this many SMs (default: any)",
         .integer = &run.fetch_processors, .minimum = 1, .maximum = MAX_FETCH_PROCESSORS},
        {"leading-columns", "before the counts, without a header (default: found)",
         .integer = &run.leading, .maximum = CRITEO_MAX_LEADING},
        {0}};
    const command_spec command = {
        "headrace dlrm", "FILE -o OUT [OPTIONS]", about, options, run.work.options, &file, 1, 1};
    int status = options_parse(&command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;
    if (check_options(&run, output_name, hidden))
        return options_usage_error(command.name, "%s", hr_last_error());
    /* The fetching SMs reap for themselves, and the service would take four more. */
    if (run.fetch_processors)
        run.work.settings.service = HR_OFF;

    if (!(status = job_start(&run.work, file, run.input.source.name, output_name)))
        status = score(&run);
    job_report(status);
    dlrm_close(&run.engine);
    dlrm_job_close_model(&run);
    criteo_close(&run.reader);
    return job_end(&run.work, status);
}
