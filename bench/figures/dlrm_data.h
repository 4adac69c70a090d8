/* The generated table, samples and models of the DLRM figures. */
#ifndef BENCH_FIGURES_DLRM_DATA_H
#define BENCH_FIGURES_DLRM_DATA_H

#include "apps/dlrm/inference.h"
#include "figures/workloads.h"

enum {
    DLRM_MODELS = 3
};

struct dlrm_sizes {
    uint64_t table_bytes;
    uint64_t cache_bytes;
    uint64_t largest_cache;
    uint32_t width;
    uint32_t batch;
    uint32_t batches;     /* in a run; a multiple of RELAY_SLOTS */
    uint32_t max_batches; /* in a run of smaller batches */
    uint32_t hidden[DLRM_MLPS];
    uint32_t sweep_shift; /* each point of a sweep is the last, shifted by this */
};

struct dlrm_data {
    struct trial *trial;
    const struct dlrm_sizes *sizes;
    hr_context *home; /* owns the memory that outlasts the contexts being measured */
    uint64_t rows;
    uint64_t row_bytes;
    struct scratch_file file;
    float *mapped;
    float *device_table; /* NULL if it does not fit */
    uint32_t samples;    /* as many again follow them in `ids`, to warm the cache */
    int64_t *ids;
    float *dense;
    int64_t *warming_ids; /* on the device */
    void *warming_rows;
    char *staged; /* pinned: a batch of embeddings for each slot */

    const char *model_name;
    dlrm_model model;
    float *expected;
    bool has_expected;
};

/* Makes the data, runs `body`, and frees the data. */
int dlrm_with_data(struct trial *trial, int (*body)(struct dlrm_data *data));

int dlrm_use_model(struct dlrm_data *data, uint32_t number);

/* Checks some of `expected` against the CPU reference, and sets `has_expected`. */
int dlrm_confirm_expected(struct dlrm_data *data);

#endif
