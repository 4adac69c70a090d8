#include "apps/scan/command.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "apps/common/array_header.h"
#include "apps/common/progress.h"
#include "tensorfile/files.h"
#include "tensorfile/known_formats.h"

enum {
    /* A scan reads past the cache, which serves only headers and a few rows. */
    DEFAULT_CACHE_BYTES = 16 << 20
};

int scan_job_parse(scan_job *run, command_spec command, int argc, char **argv) {
    job_init(&run->work);
    job_use_small_cache(&run->work);
    /* The fetching SMs reap for themselves, and the others are all taken. */
    run->work.settings.service = HR_OFF;
    command.shared_options = run->work.options;
    command.operands = &run->input.source.name;
    command.min_operands = command.max_operands = 1;
    int status = options_parse(&command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;
    if (table_input_parse(&run->input))
        return options_usage_error(command.name, "%s", hr_last_error());
    if (has_suffix(run->output_name, SAFETENSORS_SUFFIX))
        return options_usage_error(command.name, "the output is .npy, whatever its name");
    if (hr_known_format_check_name(run->output_name, ".npy"))
        return options_usage_error(command.name, "%s", hr_last_error());
    return OPTIONS_PARSED;
}

static int open_all(scan_job *run) {
    job *work = &run->work;
    const char *extra = run->extra.name;
    const char *name = run->input.source.name;
    int status = job_start(work, extra ? extra : "/dev/null", name, run->output_name);
    if (status)
        return status;
    if (isatty(fileno(work->output.stream)))
        return hr_set_error(-EINVAL, "the output is a terminal, and an array is not text");
    if (extra)
        status = matrix_read_file(work->context, extra, work->settings.cache_bytes, &run->extra,
                                  &run->extra_values);
    if (status || (status = table_input_open(&run->input, work)))
        return status;
    return matrix_of_table(&run->input.table, name, &run->matrix);
}

int scan_job_run(scan_job *run, int (*body)(scan_job *run, void *state), void *state) {
    int status = open_all(run);
    if (!status)
        status = body(run, state);
    job_report(status);
    hr_tensorfile_close(&run->input.table);
    free(run->extra_values);
    return job_end(&run->work, status);
}

scan_form scan_job_form(const scan_job *run) {
    return run->synchronous ? SCAN_SYNCHRONOUS : SCAN_ASYNCHRONOUS;
}

int scan_job_begin_array(scan_job *run, const char *type, uint64_t rows, uint64_t columns) {
    row_table like = {0};
    npy_shape shape = {{rows, columns}, columns ? 2 : 1};
    int status = hr_element_parse(type, &like.element, &like.header.type.big_endian);
    if (status || (status = hr_element_bytes(like.element, &shape, 0, &run->bytes_promised)))
        return status;
    return array_header_write((array_format){0}, &like, &shape, &run->work.output);
}

static int write_data(void *state, const void *data, size_t bytes) {
    scan_job *run = state;
    progress_show("writing", run->bytes_written += bytes, run->bytes_promised);
    return output_write(&run->work.output, data, bytes);
}

scan_sink scan_job_sink(scan_job *run) {
    return (scan_sink){write_data, run};
}
