/* headrace gather */
#include "workloads/gather.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "commands.h"
#include "formats/id_list.h"
#include "job.h"
#include "progress.h"

static const char about[] =
    "Writes NumPy's table[ids] to OUT. A kernel reads the rows through the cache, so\n"
    "the table and the result may both be larger than memory.\n"
    "\n"
    "TABLE is an .npy file, or any store name that holds one. IDS is an .npy file of\n"
    "integers, text with one id a line, or - for standard input. Negative ids count\n"
    "from the end.";

typedef struct gather_job {
    job work;
    row_table table;
    spool rows;
    uint64_t bytes_written;
} gather_job;

static int write_rows(void *state, const void *data, size_t bytes) {
    gather_job *run = state;
    run->bytes_written += bytes;
    progress_show("gathering", run->bytes_written, run->rows.count * run->table.row_bytes);
    return output_write(&run->work.output, data, bytes);
}

static int write_header(gather_job *run, const npy_shape *ids) {
    npy_shape shape;
    char *text = NULL;
    size_t bytes = 0;
    int status = table_gathered_shape(&run->table, ids, &shape);
    if (!status && !(status = npy_format(&run->table.header, &shape, &text, &bytes)))
        status = output_write(&run->work.output, text, bytes);
    free(text);
    return status;
}

static int gather(gather_job *run, const char *table_name, unsigned flags) {
    job *work = &run->work;
    row_table *table = &run->table;
    if (isatty(fileno(work->output.stream)))
        return hr_set_error(-EINVAL, "the output is a terminal, and an .npy file is not text");
    int status =
        table_open_npy(work->context, table_name, flags, work->settings.cache_bytes, table);
    if (status)
        return status;

    /* Every id is checked before the first byte is written, which a pipe could not take back. */
    npy_shape ids;
    run->rows.folder = work->temporary_folder;
    progress_show("reading ids", 0, 0);
    if ((status =
             id_list_read(work->input, work->input_name, table->row_count, &run->rows, &ids)) ||
        (status = write_header(run, &ids)) ||
        (status = gather_run(work->context, table, &run->rows, (gather_sink){write_rows, run})))
        return status;
    return job_finish(work, table->store, "%" PRIu64 " rows of %" PRIu64 " bytes", run->rows.count,
                      table->row_bytes);
}

int gather_main(int argc, char **argv) {
    gather_job run = {0};
    job_init(&run.work);
    const char *operands[2] = {NULL};
    const char *output_name = NULL;
    bool resident = false;
    const option_spec options[] = {{.name = "output",
                                    .letter = 'o',
                                    .text = &output_name,
                                    .placeholder = "OUT",
                                    .required = true,
                                    .help = "the .npy file to write, or - for standard output"},
                                   {.name = "resident",
                                    .flag = &resident,
                                    .help = "map the table for the device; it must fit in memory"},
                                   {0}};
    const command_spec command = {.name = "headrace gather",
                                  .usage = "TABLE IDS -o OUT [OPTIONS]",
                                  .about = about,
                                  .options = options,
                                  .shared_options = run.work.options,
                                  .operands = operands,
                                  .least_operands = 2,
                                  .most_operands = 2};
    int status = options_parse(&command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;

    if (!(status = job_start(&run.work, operands[1], operands[0], output_name)))
        status = gather(&run, operands[0], HR_READ | (resident ? HR_RESIDENT : 0));
    job_report(status);
    table_close(&run.table);
    spool_free(&run.rows);
    return job_end(&run.work, status);
}
