/* k-means++ (Arthur and Vassilvitskii, 2007), on a sample that fits in host memory. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "apps/scan/kmeans.h"
#include "apps/scan/seeded.h"
#include "tensorfile/files.h"

enum {
    SAMPLE_ROWS = 4096,
    SAMPLE_VALUES = 1 << 23, /* which limits the sample of wide rows */
    ROWS_PER_CLUSTER = 2
};

/* Draws a row with a chance in proportion to its weight. Rows that are not finite weigh nothing,
 * and are reported by the first pass. */
static uint64_t draw(const double *weights, uint64_t count, double fraction) {
    double total = 0;
    for (uint64_t i = 0; i < count; ++i)
        total += weights[i];
    uint64_t chosen = 0;
    double left = fraction * total;
    for (uint64_t i = 0; i < count && left >= 0; ++i) {
        chosen = weights[i] > 0 ? i : chosen;
        left -= weights[i];
    }
    return chosen;
}

static double squared_distance(const double *row, const double *other, size_t columns) {
    double sum = 0;
    for (size_t i = 0; i < columns; ++i)
        sum += (row[i] - other[i]) * (row[i] - other[i]);
    return sum;
}

static void choose(kmeans *run, const double *sample, uint64_t count, double *weights,
                   uint64_t seed) {
    size_t columns = run->pass.matrix.columns;
    for (uint64_t i = 0; i < count; ++i)
        weights[i] = squared_distance(sample + i * columns, sample + i * columns, columns) == 0;
    for (size_t cluster = 0; cluster < run->clusters; ++cluster) {
        const double *centre =
            sample + draw(weights, count, seeded_fraction(seed, cluster)) * columns;
        for (size_t i = 0; i < columns; ++i)
            run->centres[cluster * columns + i] = (float)centre[i];
        for (uint64_t i = 0; i < count; ++i) {
            double distance = squared_distance(sample + i * columns, centre, columns);
            if (weights[i] > 0 && (!cluster || distance < weights[i]))
                weights[i] = distance;
        }
    }
}

int kmeans_seed(kmeans *run, uint64_t seed) {
    const number_matrix *matrix = &run->pass.matrix;
    if (run->clusters > matrix->rows)
        return hr_set_error(-EINVAL, "%s has %" PRIu64 " rows, too few for %u clusters",
                            matrix->name, matrix->rows, run->clusters);
    uint64_t count = MIN(SAMPLE_ROWS, SAMPLE_VALUES / matrix->columns);
    count = MIN(MAX(count, (uint64_t)run->clusters * ROWS_PER_CLUSTER), matrix->rows);
    int64_t *rows = allocate(count, sizeof *rows, "a sample of rows");
    double *weights = allocate(count, sizeof *weights, "a sample of rows");
    double *sample = NULL;
    int status = -ENOMEM;
    if (rows && weights) {
        /* One from each equal part of the file, which may be sorted. */
        uint64_t part = matrix->rows / count;
        uint64_t rest = matrix->rows % count;
        for (uint64_t i = 0; i < count; ++i)
            rows[i] = (int64_t)(i * part + i * rest / count + seeded_word(~seed, i) % part);
        if (!(status = matrix_read_rows(run->pass.context, matrix, rows, count, &sample)))
            choose(run, sample, count, weights, seed);
    }
    free(sample);
    free(weights);
    free(rows);
    return status;
}
