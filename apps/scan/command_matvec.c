/* headrace matvec */
#include "apps/scan/matvec.h"

#include <errno.h>
#include <inttypes.h>

#include "apps/scan/command.h"
#include "tensorfile/files.h"

static const char about[] =
    "Writes MATRIX @ VECTOR to OUT. The matrix streams from storage, and the next chunk\n"
    "is read while this one is multiplied. Sums are kept in float64.\n"
    "\n"
    "MATRIX is any table that 'headrace gather' reads, of integers or floats. OUT is\n"
    "float32, or float64 if an input has values that float32 cannot hold.";

static bool is_wide(number_format format) {
    return format.bytes > (format.kind == 'f' ? sizeof(float) : sizeof(int16_t));
}

static int check_vector(scan_job *run) {
    const number_matrix *vector = &run->extra;
    uint32_t columns = run->matrix.columns;
    if (!vector->name) {
        if (!(run->extra_values = allocate(columns, sizeof(double), "the vector")))
            return -ENOMEM;
        for (uint32_t i = 0; i < columns; ++i)
            run->extra_values[i] = 1;
    } else if (vector->rows * vector->columns != columns ||
               (vector->rows != 1 && vector->columns != 1)) {
        return hr_set_error(-EINVAL, "%s is %" PRIu64 " x %u, but %s needs a vector of %u",
                            vector->name, vector->rows, vector->columns, run->matrix.name, columns);
    }
    return 0;
}

static int multiply(scan_job *run, void *state) {
    (void)state;
    const number_matrix *matrix = &run->matrix;
    int status = check_vector(run);
    matvec_settings settings = {run->extra_values,
                                is_wide(matrix->format) || is_wide(run->extra.format),
                                scan_job_form(run), run->chunk_bytes};
    if (status ||
        (status =
             scan_job_begin_array(run, settings.wide ? "float64" : "float32", matrix->rows, 0)) ||
        (status = matvec_run(run->work.context, matrix, &settings, scan_job_sink(run))))
        return status;
    return job_finish(&run->work, matrix->store, "%" PRIu64 " rows of %u columns", matrix->rows,
                      matrix->columns);
}

int matvec_main(int argc, char **argv) {
    scan_job run = {0};
    const option_spec options[] = {
        {"vector", "an .npy or safetensors file (default: ones)", "FILE", .text = &run.extra.name},
        SCAN_JOB_OPTIONS(run),
        {0}};
    command_spec command = {"headrace matvec", "MATRIX [--vector FILE] -o OUT [OPTIONS]", about,
                            .options = options};
    int status = scan_job_parse(&run, command, argc, argv);
    return status == OPTIONS_PARSED ? scan_job_run(&run, multiply, NULL) : status;
}
