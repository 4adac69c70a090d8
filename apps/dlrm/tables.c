#include "apps/dlrm/tables.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

#include "apps/dlrm/model.h"
#include "apps/scan/seeded.h"

enum {
    WRITTEN_FLOATS = 4096
};

int dlrm_tables_divide(dlrm_tables *tables, const number_matrix *matrix) {
    if (matrix->rows < CRITEO_CATEGORIES || matrix->columns > DLRM_MAX_WIDTH)
        return hr_set_error(-EINVAL,
                            "%s is %" PRIu64 " x %u; it needs a row for each of %d tables, and at "
                            "most %d columns",
                            matrix->name, matrix->rows, matrix->columns, CRITEO_CATEGORIES,
                            DLRM_MAX_WIDTH);
    *tables = (dlrm_tables){.pieces = {matrix->store, matrix_row_bytes(matrix)},
                            .embedding_pieces = 1,
                            .width = matrix->columns,
                            .format = matrix->format};
    for (uint64_t i = 0; i < CRITEO_CATEGORIES; ++i) {
        tables->rows[i] = matrix->rows / CRITEO_CATEGORIES;
        tables->first_pieces[i] = i * tables->rows[i];
    }
    return 0;
}

int dlrm_tables_generate(dlrm_tables *tables, hr_context *context, const temporary *file,
                         uint64_t rows, uint32_t width, uint64_t seed, uint64_t cache_bytes) {
    number_matrix matrix = {NULL, "the generated table", rows * CRITEO_CATEGORIES, width,
                            .format = {'f', sizeof(float), false}};
    float range = sqrtf(3.0F / (float)width); /* An embedding's length is then about 1. */
    uint64_t total = matrix.rows * width;
    int status = 0;
    for (uint64_t done = 0; done < total && !status; done += WRITTEN_FLOATS) {
        float values[WRITTEN_FLOATS];
        size_t count = MIN(total - done, WRITTEN_FLOATS);
        for (size_t i = 0; i < count; ++i)
            values[i] = seeded_float(~seed, done + i) * range;
        status = temporary_write(file, done * sizeof(float), values, count * sizeof(float));
    }
    char path[sizeof "/proc/self/fd/2147483647"];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->descriptor);
    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.line_bytes = hr_rows_line_bytes(matrix_row_bytes(&matrix), cache_bytes);
    if (status || (status = hr_open(context, path, HR_READ, &options, &matrix.store)))
        return status;
    return dlrm_tables_divide(tables, &matrix);
}

void dlrm_encode(const dlrm_tables *tables, const criteo_row *row, float *dense, int64_t *ids) {
    for (int i = 0; i < CRITEO_COUNTS; ++i)
        dense[i] = (float)log1p(MAX(row->counts[i], 0));
    for (int i = 0; i < CRITEO_CATEGORIES; ++i) {
        uint64_t first = tables->first_pieces[i] +
                         row->categories[i] % tables->rows[i] * tables->embedding_pieces;
        for (uint32_t piece = 0; piece < tables->embedding_pieces; ++piece)
            *ids++ = (int64_t)(first + piece);
    }
}
