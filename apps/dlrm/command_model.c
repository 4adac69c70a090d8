/* Where headrace dlrm gets its weights and its tables. */
#include <errno.h>

#include "apps/dlrm/command.h"

enum {
    DEFAULT_WIDTH = 16,
    GENERATED_TABLE_FLOATS = 1 << 16 /* 6.5 MiB for all 26 */
};

static int open_weights(dlrm_job *run) {
    struct stat file;
    int status = stat(run->weights, &file)
                     ? 0
                     : output_refuse_input(run->work.output.name, &file, run->weights);
    if (status || (status = job_watch_path(&run->work, run->weights)))
        return status;
    return dlrm_checkpoint_open(&run->checkpoint, run->weights, &run->model);
}

static int open_table(dlrm_job *run) {
    number_matrix matrix;
    int status = table_input_open(&run->input, &run->work);
    if (status || (status = matrix_of_table(&run->input.table, run->input.source.name, &matrix)))
        return status;
    return dlrm_tables_divide(&run->tables, &matrix);
}

static int generate_tables(dlrm_job *run) {
    job *work = &run->work;
    uint32_t width = run->model.width;
    int status = temporary_open(&run->generated, work->temporary_folder);
    if (status)
        return status;
    return dlrm_tables_generate(&run->tables, work->context, &run->generated,
                                GENERATED_TABLE_FLOATS / width, width, run->seed,
                                work->settings.cache_bytes);
}

int dlrm_job_open_model(dlrm_job *run) {
    bool has_table = run->input.source.name != NULL;
    int status = has_table ? open_table(run) : 0;
    if (status)
        return status;
    uint32_t width = run->width  ? (uint32_t)run->width
                     : has_table ? run->tables.width
                                 : DEFAULT_WIDTH;
    status = run->weights ? open_weights(run)
                          : dlrm_model_seed(&run->model, run->hidden, width, run->seed);
    if (status)
        return status;
    if (!run->checkpoint.has_tables)
        return has_table ? 0 : generate_tables(run);
    if (has_table)
        return hr_set_error(-EINVAL, "%s has tables of its own; leave out --table", run->weights);
    return dlrm_checkpoint_tables(&run->checkpoint, run->work.context,
                                  table_input_flags(&run->input), run->work.settings.cache_bytes,
                                  &run->tables);
}

void dlrm_job_close_model(dlrm_job *run) {
    if (!run->input.source.name)
        hr_close(run->tables.pieces.store);
    hr_tensorfile_close(&run->input.table);
    temporary_close(&run->generated);
    dlrm_checkpoint_close(&run->checkpoint);
    dlrm_model_free(&run->model);
}
