/* overlap.kmeans: one pass of k-means over a file, with the next chunk read beside this one. */
#include "apps/scan/kmeans.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "apps/scan/seeded.h"
#include "figures/figures.h"
#include "figures/workloads.h"
#include "tensorfile/files.h"

enum {
    COLUMNS = 32,
    ROW_BYTES = COLUMNS * sizeof(float),
    BALANCING_ROUNDS = 2
};

static const double distance_tolerance = 1e-5;

static const struct sizes {
    uint64_t chunk_bytes;
    uint32_t chunks;       /* a multiple of RELAY_SLOTS */
    uint32_t cluster_step; /* as many as a warp compares at once */
    uint32_t max_clusters;
} all_sizes[SCALE_COUNT] = {{8 * MIB, 64, 128, 1 << 16}, {MIB, 32, 4, 1024}, {16 * KIB, 8, 4, 16}};

struct points {
    struct trial *trial;
    const struct sizes *sizes;
    struct scratch_file file;
    hr_context *context;
    number_matrix matrix;
    /* The values have 24 bits, so these sums are exact in any order. */
    double sums[COLUMNS];
    double slot_sums[COLUMNS]; /* of the first RELAY_SLOTS chunks */
    kmeans balanced;
    kmeans lightest; /* with one cluster */
    uint64_t labelled;
};

struct pass {
    struct points *points;
    kmeans *model;
    scan_form form;
};

static float coordinate(uint64_t row, uint64_t column) {
    return seeded_float(0, row * COLUMNS + column);
}

static int write_points(struct points *points) {
    const struct sizes *sizes = points->sizes;
    uint64_t count = sizes->chunk_bytes / sizeof(float);
    float *chunk = NULL;
    TRY(trial_host_alloc(points->trial, sizes->chunk_bytes, &chunk));
    TRY(trial_file(points->trial, &points->file));
    for (uint64_t number = 0; number < sizes->chunks; number++) {
        for (uint64_t i = 0; i < count; i++) {
            chunk[i] = coordinate(0, number * count + i);
            points->sums[i % COLUMNS] += chunk[i];
        }
        if (number + 1 == RELAY_SLOTS)
            memcpy(points->slot_sums, points->sums, sizeof(points->sums));
        TRY(file_append(&points->file, chunk, sizes->chunk_bytes));
    }
    return fsync(points->file.descriptor) ? file_error("flush", "the benchmark's file") : 0;
}

/* The centres are the first rows. */
static int open_model(struct points *points, kmeans *model, uint32_t clusters) {
    kmeans_close(model);
    TRY(kmeans_open(model, points->context, &points->matrix, clusters, points->sizes->chunk_bytes));
    for (uint64_t i = 0; i < (uint64_t)clusters * COLUMNS; i++)
        model->centres[i] = coordinate(0, i);
    return 0;
}

static int check_sums(const kmeans *model, const double *sums, uint32_t repeats) {
    for (size_t column = 0; column < COLUMNS; column++) {
        double sum = 0;
        for (size_t cluster = 0; cluster < model->clusters; cluster++)
            sum += model->totals[cluster * (COLUMNS + KMEANS_EXTRAS) + column];
        if (sum != sums[column] * repeats)
            return hr_set_error(-EBADMSG, "column %zu sums to %.17g, not %.17g", column, sum,
                                sums[column] * repeats);
    }
    return 0;
}

static int run_pass(void *state, struct timer *timer) {
    const struct pass *pass = state;
    const struct points *points = pass->points;
    bool reads = pass->form != SCAN_WITHOUT_READS;
    scan first_chunks = pass->model->pass;
    first_chunks.matrix.rows = (uint64_t)RELAY_SLOTS * first_chunks.chunk_rows;
    if (!reads)
        TRY(scan_run(&first_chunks, SCAN_ASYNCHRONOUS, (scan_work){0}));
    hr_stats before;
    TRY(start_cold(points->context, points->matrix.store, &before));
    timer_start(timer);
    TRY(kmeans_pass(pass->model, pass->form, (scan_sink){0}));
    timer_stop(timer);
    TRY(expect_misses(points->context, &before, reads ? points->file.bytes : 0));
    return reads ? check_sums(pass->model, points->sums, 1)
                 : check_sums(pass->model, points->slot_sums, points->sizes->chunks / RELAY_SLOTS);
}

static double distance_between(uint64_t row, uint64_t other) {
    double sum = 0;
    for (uint64_t i = 0; i < COLUMNS; i++)
        sum += pow((double)coordinate(row, i) - coordinate(other, i), 2);
    return sum;
}

/* Checks each chunk's last label against a search of all the centres. */
static int check_labels(void *state, const void *data, size_t bytes) {
    struct points *points = state;
    size_t count = bytes / sizeof(int32_t);
    uint64_t row = (points->labelled += count) - 1;
    int32_t label = ((const int32_t *)data)[count - 1];
    double claimed = distance_between(row, (uint64_t)label);
    for (uint32_t cluster = 0; cluster < points->balanced.clusters; cluster++)
        if (distance_between(row, cluster) < claimed * (1 - distance_tolerance))
            return hr_set_error(-EBADMSG, "row %" PRIu64 " is nearer to centre %u than to %d", row,
                                cluster, label);
    return 0;
}

/* Finds the number of clusters at which computing takes as long as reading. */
static int balance(struct points *points, const struct side *compute, const struct side *reads) {
    const struct sizes *sizes = points->sizes;
    double read_time = 0, compute_time = 0;
    TRY(open_model(points, &points->lightest, 1));
    TRY(measure_once(reads, &read_time));
    TRY(open_model(points, &points->balanced, sizes->max_clusters / 64 + sizes->cluster_step));
    for (uint32_t round = 0; round < BALANCING_ROUNDS; round++) {
        TRY(measure_once(compute, &compute_time));
        double wanted =
            MIN(points->balanced.clusters * read_time / compute_time, sizes->max_clusters);
        uint32_t steps = (uint32_t)MAX(lround(wanted / sizes->cluster_step), 1);
        TRY(open_model(points, &points->balanced, steps * sizes->cluster_step));
    }
    points->labelled = 0;
    return kmeans_pass(&points->balanced, SCAN_ASYNCHRONOUS, (scan_sink){check_labels, points});
}

static int measure_source(struct points *points, const char *name) {
    struct result *result = points->trial->result;
    struct pass passes[] = {{points, &points->balanced, SCAN_ASYNCHRONOUS},
                            {points, &points->balanced, SCAN_WITHOUT_READS},
                            {points, &points->lightest, SCAN_ASYNCHRONOUS},
                            {points, &points->balanced, SCAN_SYNCHRONOUS}};
    struct side sides[] = {{"asynchronous", run_pass, .state = &passes[0]},
                           {"compute alone", run_pass, .state = &passes[1]},
                           {"I/O alone", run_pass, .state = &passes[2]},
                           {"synchronous", run_pass, .state = &passes[3]}};
    TRY(balance(points, &sides[1], &sides[2]));
    result_note(result, name, "%u clusters; %u of %u processors fetch", points->balanced.clusters,
                points->balanced.pass.fetch_processors, points->trial->session->processors);
    TRY(measure_sides(points->trial, name, sides, COUNT_OF(sides)));
    result_keep_worst(result, result_overlap(result, name, OVERLAP_SERIES, sides[0].series,
                                             sides[1].series, sides[2].series));
    result_ratio(result, name, "speed-up", sides[3].series, sides[0].series);
    return 0;
}

static int measure_sources(struct points *points) {
    struct trial *trial = points->trial;
    TRY(write_points(points));
    points->matrix = (number_matrix){NULL, "the points", points->file.bytes / ROW_BYTES, COLUMNS,
                                     .format = {'f', sizeof(float), false}};
    result_note(trial->result, "data", "generated: %" PRIu64 " x %d floats, in %u chunks",
                points->matrix.rows, COLUMNS, points->sizes->chunks);
    TRY(trial_context(trial, MIB, trial->session->options.service ? HR_AUTO : HR_OFF,
                      &points->context));
    char name[TEXT_BYTES];
    snprintf(name, sizeof(name), "sim:" SIMULATED_NVME ":%s", points->file.path);
    if (points->file.bytes % MIB == 0) /* A tiny file is still cached from its writing. */
        TRY(file_warm(&points->file));
    TRY(hr_open(points->context, name, HR_READ | HR_BUFFERED, NULL, &points->matrix.store));
    result_note(trial->result, "path", "%s", hr_store_explain(points->matrix.store));
    TRY(measure_source(points, "simulated drive"));

    if (folder_check_disk(trial->session->folder)) {
        result_note(trial->result, "disk", "left out: %s", hr_last_error());
        return 0;
    }
    TRY(file_evict(&points->file));
    TRY(trial_open(trial, points->context, &points->file, HR_READ | HR_DIRECT, 0, "disk path",
                   &points->matrix.store));
    return measure_source(points, "disk");
}

int measure_overlap_kmeans(struct trial *trial) {
    struct points points = {.trial = trial, .sizes = &all_sizes[trial->session->scale]};
    int status = measure_sources(&points);
    kmeans_close(&points.balanced);
    kmeans_close(&points.lightest);
    return status;
}
