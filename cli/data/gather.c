/* headrace gather */
#include "cli/data/gather_pipeline.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "apps/common/array_header.h"
#include "apps/common/id_list.h"
#include "apps/common/job.h"
#include "apps/common/progress.h"
#include "apps/common/table_input.h"
#include "cli/data/commands.h"
#include "tensorfile/files.h"
#include "tensorfile/known_formats.h"

static const char about[] =
    "Writes NumPy's table[ids] to OUT. A kernel reads the rows through the cache, so\n"
    "the table and the result may both be larger than memory.\n"
    "\n"
    "TABLE is an .npy file, a safetensors file or a headerless array, under any store\n"
    "name; or the path of a model.safetensors.index.json, or of a model's folder. IDS\n"
    "is an .npy file of integers, text with one id a line, or - for standard input.\n"
    "Negative ids count from the end.";

/* Options that are read once all of them are known. */
typedef struct typed_options {
    const char *output;
    const char *format;
} typed_options;

typedef struct gather_job {
    job work;
    table_input input;
    array_format format;
    spool rows;
    uint64_t bytes_written;
} gather_job;

static int write_rows(void *state, const void *data, size_t bytes) {
    gather_job *run = state;
    run->bytes_written += bytes;
    progress_show("gathering", run->bytes_written, run->rows.count * run->input.table.row_bytes);
    return output_write(&run->work.output, data, bytes);
}

/* The shape of NumPy's table[ids]. Fails if NumPy could not hold it. */
static int gathered_shape(const row_table *table, const npy_shape *ids, npy_shape *result) {
    const npy_shape *shape = &table->header.shape;
    *result = *ids;
    for (int i = 1; i < shape->dimensions; ++i) {
        if (result->dimensions == NPY_MAX_DIMENSIONS)
            return hr_set_error(-EINVAL, "the result would have more than %d dimensions",
                                NPY_MAX_DIMENSIONS);
        result->sizes[result->dimensions++] = shape->sizes[i];
    }
    uint64_t bytes = table->header.type.bytes;
    if (table->element ? hr_element_bytes(table->element, result, 0, &bytes) != 0
                       : !hr_npy_multiply(result, 0, &bytes))
        return hr_set_error(-EFBIG, "the result would be too large for a 64-bit offset");
    return 0;
}

static int gather(gather_job *run) {
    job *work = &run->work;
    row_table *table = &run->input.table;
    if (isatty(fileno(work->output.stream)))
        return hr_set_error(-EINVAL, "the output is a terminal, and an array is not text");
    int status = table_input_open(&run->input, work);
    if (status || (status = output_limit(&work->output, table->name)) ||
        (status = array_header_check(run->format, table)))
        return status;

    /* Every id is checked before the first byte is written, which a pipe could not take back. */
    npy_shape ids;
    npy_shape shape;
    run->rows.folder = work->temporary_folder;
    progress_show("reading ids", 0, 0);
    if ((status =
             id_list_read(work->input, work->input_name, table->row_count, &run->rows, &ids)) ||
        (status = gathered_shape(table, &ids, &shape)) ||
        (status = array_header_write(run->format, table, &shape, &work->output)) ||
        (status = gather_run(work->context, table, &run->rows, (gather_sink){write_rows, run})))
        return status;
    return job_finish(work, table->store, "%" PRIu64 " rows of %" PRIu64 " bytes", run->rows.count,
                      table->row_bytes);
}

static int read_format(const typed_options *typed, array_format *format) {
    format->safetensors = typed->format ? strcmp(typed->format, "safetensors") == 0
                                        : has_suffix(typed->output, SAFETENSORS_SUFFIX);
    if (typed->format && !format->safetensors && strcmp(typed->format, "npy") != 0)
        return hr_set_error(-EINVAL, "--format: '%s' is not npy or safetensors", typed->format);
    if (has_suffix(typed->output, format->safetensors ? ".npy" : SAFETENSORS_SUFFIX))
        return hr_set_error(-EINVAL, "--format contradicts the name %s", typed->output);
    if (format->bits && format->safetensors)
        return hr_set_error(-EINVAL, "--bits is for .npy output; safetensors keeps the type");
    return typed->format ? 0
                         : hr_known_format_check_name(
                               typed->output, format->safetensors ? SAFETENSORS_SUFFIX : ".npy");
}

int gather_main(int argc, char **argv) {
    gather_job run = {0};
    job_init(&run.work);
    const char *operands[2] = {NULL};
    typed_options typed = {0};
    const option_spec options[] = {
        {.name = "output",
         .letter = 'o',
         .text = &typed.output,
         .placeholder = "OUT",
         .required = true,
         .help = "the .npy or .safetensors file, or - for standard output"},
        {.name = "format",
         .text = &typed.format,
         .placeholder = "FORMAT",
         .help = "npy or safetensors (default: by OUT's name, else npy)"},
        {.name = "bits",
         .flag = &run.format.bits,
         .help = "put BF16 or FP8 into .npy as unsigned integers"},
        TABLE_INPUT_OPTIONS(run.input),
        {0}};
    const command_spec command = {.name = "headrace gather",
                                  .usage = "TABLE IDS -o OUT [OPTIONS]",
                                  .about = about,
                                  .options = options,
                                  .shared_options = run.work.options,
                                  .operands = operands,
                                  .min_operands = 2,
                                  .max_operands = 2};
    int status = options_parse(&command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;
    if (read_format(&typed, &run.format) || table_input_parse(&run.input))
        return options_usage_error(command.name, "%s", hr_last_error());

    run.input.source.name = operands[0];
    if (!(status = job_start(&run.work, operands[1], operands[0], typed.output)))
        status = gather(&run);
    job_report(status);
    hr_tensorfile_close(&run.input.table);
    spool_free(&run.rows);
    return job_end(&run.work, status);
}
