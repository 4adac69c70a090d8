#include "apps/scan/kmeans.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "tensorfile/files.h"

enum {
    FETCH_PROCESSORS = 2, /* They land over 30 GB/s. */
    COPIED_TOTALS = 1 << 16,
    MAX_COPIES = 256
};

static size_t total_count(const kmeans *run) {
    return (size_t)run->clusters * (run->call.columns + KMEANS_EXTRAS);
}

/* Points the arguments into a block of state, and gives its size. */
static size_t lay_out(const kmeans *run, char *block, kmeans_arguments *call) {
    size_t centre_bytes = (size_t)run->call.stride * run->call.columns * sizeof(float);
    size_t total_bytes = run->call.copies * total_count(run) * sizeof(double);
    if (block) {
        call->centres = (float *)block;
        call->totals = (double *)(block + centre_bytes);
        call->bad_row = (uint64_t *)(block + centre_bytes + total_bytes);
    }
    return centre_bytes + total_bytes + sizeof(uint64_t);
}

int kmeans_open(kmeans *run, hr_context *context, const number_matrix *matrix, uint32_t clusters,
                uint64_t chunk_bytes) {
    *run = (kmeans){.clusters = clusters,
                    .call = {.columns = matrix->columns,
                             .clusters = clusters,
                             .stride = (clusters + KMEANS_TILE - 1) / KMEANS_TILE * KMEANS_TILE}};
    run->call.copies = (uint32_t)MAX(MIN(COPIED_TOTALS / total_count(run), MAX_COPIES), 1);
    size_t bytes = lay_out(run, NULL, NULL);
    int status =
        scan_open(&run->pass, context, matrix, chunk_bytes, sizeof(int32_t), FETCH_PROCESSORS);
    status = alloc_unless(status, context, HR_MEMORY_DEVICE, bytes, &run->device_state);
    status = alloc_unless(status, context, HR_MEMORY_PINNED, bytes, &run->host_state);
    if (!format_is_float32(matrix->format))
        status =
            alloc_unless(status, context, HR_MEMORY_DEVICE,
                         sizeof(float) * run->pass.chunk_rows * matrix->columns, &run->converted);
    if (status)
        return status;
    lay_out(run, run->device_state, &run->call);
    run->centres = allocate((uint64_t)clusters * matrix->columns, sizeof(float), "the centres");
    run->totals = allocate(total_count(run), sizeof(double), "the clusters' totals");
    return run->centres && run->totals ? 0 : -ENOMEM;
}

void kmeans_close(kmeans *run) {
    free(run->centres);
    free(run->totals);
    hr_free(run->pass.context, run->converted);
    hr_free(run->pass.context, run->host_state);
    hr_free(run->pass.context, run->device_state);
    scan_close(&run->pass);
    *run = (kmeans){0};
}

static int assign_chunk(void *state, scan_chunk chunk, hr_grid grid) {
    const kmeans *run = state;
    kmeans_arguments call = run->call;
    call.points = run->converted ? run->converted : chunk.elements;
    call.labels = run->labelled ? chunk.results : NULL;
    call.first_row = chunk.first_row;
    call.rows = chunk.rows;
    convert_arguments floats = {chunk.elements, run->converted, (uint64_t)chunk.rows * call.columns,
                                run->pass.matrix.format};
    hr_context *context = run->pass.context;
    int status = run->converted ? hr_launch(context, &convert_to_floats, grid, &floats) : 0;
    return status ? status : hr_launch(context, &kmeans_assign, grid, &call);
}

static void add_copies(kmeans *run, const double *copies) {
    size_t count = total_count(run);
    memset(run->totals, 0, count * sizeof *run->totals);
    for (size_t copy = 0; copy < run->call.copies; ++copy)
        for (size_t i = 0; i < count; ++i)
            run->totals[i] += copies[copy * count + i];
    run->inertia = 0;
    for (size_t i = run->call.columns; i < count; i += run->call.columns + KMEANS_EXTRAS)
        run->inertia += run->totals[i + KMEANS_INERTIA];
}

int kmeans_pass(kmeans *run, scan_form form, scan_sink labels) {
    hr_context *context = run->pass.context;
    kmeans_arguments image = run->call;
    size_t bytes = lay_out(run, run->host_state, &image);
    float *transposed = memset(run->host_state, 0, bytes);
    for (size_t cluster = 0; cluster < run->clusters; ++cluster)
        for (size_t i = 0; i < image.columns; ++i)
            transposed[i * image.stride + cluster] = run->centres[cluster * image.columns + i];
    *image.bad_row = UINT64_MAX;
    run->labelled = labels.write != NULL;
    int status = hr_memcpy(context, run->device_state, run->host_state, bytes, NULL);
    if (status || (status = scan_run(&run->pass, form, (scan_work){assign_chunk, run, labels})) ||
        (status = hr_memcpy(context, run->host_state, run->device_state, bytes, NULL)))
        return status;
    if (*image.bad_row != UINT64_MAX)
        return hr_set_error(-EDOM,
                            "%s: row %" PRIu64 " (counting from 0) has a NaN, an infinity, or a "
                            "value whose square is too large for float32",
                            run->pass.matrix.name, *image.bad_row);
    add_copies(run, image.totals);
    return 0;
}

bool kmeans_move(kmeans *run) {
    size_t columns = run->call.columns;
    bool moved = false;
    for (size_t cluster = 0; cluster < run->clusters; ++cluster) {
        const double *totals = run->totals + cluster * (columns + KMEANS_EXTRAS);
        double members = totals[columns + KMEANS_MEMBERS];
        for (size_t i = 0; members > 0 && i < columns; ++i) {
            float mean = (float)(totals[i] / members);
            moved = moved || mean != run->centres[cluster * columns + i];
            run->centres[cluster * columns + i] = mean;
        }
    }
    return moved;
}
