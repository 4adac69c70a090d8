/* hit.spmv and hit.element: what a cache hit costs. */
#include <errno.h>

#include "figures/blocks.h"
#include "figures/figures.h"
#include "figures/matrix.h"

static const struct {
    uint32_t scale;
    uint32_t products; /* in one run, so that waiting for the last is a small part of it */
} sizes[SCALE_COUNT] = {{22, 40}, {18, 4}, {13, 1}};

/* Both sides get the same build, and only one at which the plain kernel is at its best. */
static const double as_fast_as_best = 0.98;

enum access {
    SPANS,
    ELEMENTS,
    ACCESSES
};

static const char *const columns[ACCESSES][3] = {{"plain", "spans"}, {"plain", "elements"}};
static const char *const ratio_names[ACCESSES] = {"time of spans / plain",
                                                  "time of elements / plain"};

#define BUILD(blocks, tiles)                                                                       \
    {blocks,                                                                                       \
     tiles,                                                                                        \
     &bench_spmv_plain_##blocks,                                                                   \
     {&bench_spmv_spans_##blocks, &bench_spmv_elements_##blocks}},
#define SHORT_STRIPS(blocks) BUILD(blocks, 1)
#define LONG_STRIPS(blocks) BUILD(blocks, 4)

static const struct build {
    uint32_t blocks;
    uint32_t strip_tiles;
    const hr_kernel *plain;
    const hr_kernel *cached[ACCESSES];
} builds[] = {SPMV_BOUNDS(SHORT_STRIPS) SPMV_BOUNDS(LONG_STRIPS)};

struct product {
    struct trial *trial;
    enum access access;
    hr_context *context;
    struct scratch_file file;
    hr_store *store;
    struct matrix *matrix;
    const struct build *build;
    uint32_t *wrong_rows;
};

static int enqueue(const struct product *product, const hr_kernel *kernel) {
    const struct spmv_arguments *spmv = &product->matrix->spmv;
    uint32_t warps = spmv->tiles / spmv->strip_tiles;
    hr_grid grid = {warps * GPU_WARP_LANES / SPMV_BLOCK_THREADS, SPMV_BLOCK_THREADS, NULL};
    TRY(hr_launch(product->context, kernel, grid, spmv));
    return hr_launch(product->context, &bench_spmv_carry,
                     hr_grid_for(product->context, spmv->tiles), spmv);
}

static int check_product(const struct product *product) {
    const struct matrix *matrix = product->matrix;
    hr_context *context = product->context;
    struct compare_arguments arguments = {matrix->spmv.y, matrix->expected, product->wrong_rows,
                                          matrix->rows};
    uint32_t wrong = 0;
    TRY(run_kernel(context, &bench_spmv_compare, hr_grid_for(context, matrix->rows), &arguments));
    TRY(hr_memcpy(context, &wrong, product->wrong_rows, sizeof(wrong), NULL));
    return wrong ? hr_set_error(-EBADMSG, "%u rows of the product are wrong", wrong) : 0;
}

static int run_products(const struct product *product, const hr_kernel *kernel, hr_stats *before,
                        struct timer *timer) {
    TRY(enqueue(product, kernel)); /* loads the kernel, and the cache */
    TRY(check_product(product));
    TRY(hr_get_stats(product->context, before, sizeof(*before)));
    timer_start(timer);
    for (uint32_t i = 0; i < sizes[product->trial->session->scale].products; i++)
        TRY(enqueue(product, kernel));
    TRY(hr_sync(product->context, NULL));
    timer_stop(timer);
    return check_product(product);
}

static int run_plain(void *state, struct timer *timer) {
    const struct product *product = state;
    hr_stats before;
    return run_products(product, product->build->plain, &before, timer);
}

static int run_cached(void *state, struct timer *timer) {
    const struct product *product = state;
    hr_stats before;
    TRY(run_products(product, product->build->cached[product->access], &before, timer));
    return expect_hits(product->context, &before);
}

/* A strip is a line, so another length of strip takes another store, which starts out cold. */
static int use_build(struct product *product, const struct build *build) {
    struct spmv_arguments *spmv = &product->matrix->spmv;
    product->build = build;
    if (spmv->strip_tiles == build->strip_tiles)
        return 0;
    const char *key = product->store ? NULL : "path";
    TRY(hr_close(product->store));
    TRY(trial_open(product->trial, product->context, &product->file, HR_READ | HR_BUFFERED,
                   build->strip_tiles * BLOCK_BYTES, key, &product->store));
    spmv->view = hr_view_of(product->store);
    spmv->strip_tiles = build->strip_tiles;
    return 0;
}

static int choose_build(struct product *product, const struct side sides[2], const char *name) {
    struct result *result = product->trial->result;
    struct table *table = result_table(result, name, columns[product->access]);
    double *rates[COUNT_OF(builds)], best_plain = 0, best_cached = 0;
    for (uint32_t i = 0; i < COUNT_OF(builds); i++) {
        TRY(use_build(product, &builds[i]));
        rates[i] = result_row(result, table, "%u B lines, %u blocks on an SM",
                              builds[i].strip_tiles * BLOCK_BYTES, builds[i].blocks);
        TRY(measure_once(&sides[1], &rates[i][1]));
        TRY(measure_once(&sides[0], &rates[i][0]));
        if (rates[i][0] > best_plain)
            best_plain = rates[i][0];
    }
    const struct build *chosen = builds;
    for (uint32_t i = 0; i < COUNT_OF(builds); i++)
        if (rates[i][0] >= best_plain * as_fast_as_best && rates[i][1] > best_cached) {
            best_cached = rates[i][1];
            chosen = &builds[i];
        }
    result_note(result, name, "%u B lines; both kernels bounded to %u blocks of %d threads",
                chosen->strip_tiles * BLOCK_BYTES, chosen->blocks, SPMV_BLOCK_THREADS);
    return use_build(product, chosen);
}

static int measure_graph(struct product *product, const char *name) {
    struct trial *trial = product->trial;
    struct result *result = trial->result;
    double work =
        1e-9 * product->matrix->spmv.tiles * TILE_NONZEROS * sizes[trial->session->scale].products;
    struct side sides[] = {
        {"plain", run_plain, product, work, .unit = "G edges/s"},
        {columns[product->access][1], run_cached, product, work, .unit = "G edges/s"}};
    TRY(choose_build(product, sides, name));
    TRY(measure_sides(trial, name, sides, COUNT_OF(sides)));
    const struct series *cost =
        result_ratio(result, name, ratio_names[product->access], sides[0].series, sides[1].series);
    if (!result->value || series_median(cost) > series_median(result->value))
        result->value = cost;
    return 0;
}

/* The store holds both matrices, and the cache has room for one and a half. */
static int measure_hits(struct trial *trial, enum access access) {
    uint32_t scale = sizes[trial->session->scale].scale;
    uint64_t cache_bytes = matrix_bytes(scale) * 3 / 2;
    struct product product = {.trial = trial, .access = access};
    struct matrix matrices[COUNT_OF(graph_names)];
    TRY(trial_file(trial, &product.file));
    TRY(trial_context(trial, cache_bytes, HR_AUTO, &product.context));
    TRY(trial_alloc(trial, product.context, HR_MEMORY_DEVICE, sizeof(uint32_t),
                    &product.wrong_rows));
    for (uint32_t kind = 0; kind < COUNT_OF(matrices); kind++)
        TRY(matrix_generate(trial, product.context, kind, scale, &product.file, &matrices[kind]));
    result_note(trial->result, "graphs",
                "generated, scale %u, %g MiB each; a store of %g MiB, a cache of %g MiB", scale,
                (double)matrix_bytes(scale) / MIB, (double)product.file.bytes / MIB,
                (double)cache_bytes / MIB);
    for (uint32_t kind = 0; kind < COUNT_OF(matrices); kind++) {
        product.matrix = &matrices[kind];
        TRY(measure_graph(&product, graph_names[kind]));
    }
    return 0;
}

int measure_hit_spmv(struct trial *trial) {
    return measure_hits(trial, SPANS);
}

int measure_hit_element(struct trial *trial) {
    return measure_hits(trial, ELEMENTS);
}
