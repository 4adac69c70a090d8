#include "apps/scan/matvec.h"

#include "apps/scan/scan_kernels.h"

enum {
    FETCH_PROCESSORS = 4 /* enough to fill the link from the host */
};

typedef struct product {
    hr_context *context;
    matvec_arguments call;
} product;

static int multiply_chunk(void *state, scan_chunk chunk, hr_grid grid) {
    product *run = state;
    run->call.elements = chunk.elements;
    run->call.results = chunk.results;
    run->call.rows = chunk.rows;
    return hr_launch(run->context, &matvec_rows, grid, &run->call);
}

int matvec_run(hr_context *context, const number_matrix *matrix, const matvec_settings *settings,
               scan_sink sink) {
    scan pass;
    double *vector = NULL;
    size_t bytes = matrix->columns * sizeof *vector;
    int status = scan_open(&pass, context, matrix, settings->chunk_bytes,
                           settings->wide ? sizeof(double) : sizeof(float), FETCH_PROCESSORS);
    status = alloc_unless(status, context, HR_MEMORY_DEVICE, bytes, &vector);
    product run = {context,
                   {.vector = vector,
                    .columns = matrix->columns,
                    .format = matrix->format,
                    .wide = settings->wide}};
    if (!status && !(status = hr_memcpy(context, vector, settings->vector, bytes, NULL)))
        status = scan_run(&pass, settings->form, (scan_work){multiply_chunk, &run, sink});
    hr_free(context, vector);
    scan_close(&pass);
    return status;
}
