/* The dense part of a DLRM (Naumov et al., 2019), in host memory.
 *
 *     x = bottom(log(1 + max(counts, 0)))
 *     vectors = x, then a row of each of the 26 tables
 *     probability = top(x, then vectors[i] . vectors[j] for every i > j)
 *
 * A ReLU follows every layer but the last, which has a sigmoid. */
#ifndef APPS_DLRM_MODEL_H
#define APPS_DLRM_MODEL_H

#include "apps/dlrm/criteo.h"

enum {
    DLRM_VECTORS = CRITEO_CATEGORIES + 1,
    DLRM_PAIRS = DLRM_VECTORS * CRITEO_CATEGORIES / 2,
    DLRM_MAX_LAYERS = 64, /* of each MLP */
    DLRM_MAX_WIDTH = 1 << 14
};

enum {
    DLRM_BOTTOM,
    DLRM_TOP,
    DLRM_MLPS
};

typedef struct dlrm_layer {
    uint32_t inputs;
    uint32_t outputs;
    float *weights; /* [output][input], and after them a bias for each output */
} dlrm_layer;

typedef struct dlrm_mlp {
    dlrm_layer layers[DLRM_MAX_LAYERS];
    uint32_t count;
} dlrm_mlp;

typedef struct dlrm_model {
    dlrm_mlp mlps[DLRM_MLPS];
    uint32_t width; /* of an embedding */
} dlrm_model;

/* The widths of an MLP's hidden layers. Its last layer follows from the rest of the model. */
typedef struct dlrm_hidden {
    uint32_t widths[DLRM_MAX_LAYERS - 1];
    uint32_t count;
} dlrm_hidden;

static inline size_t dlrm_layer_floats(const dlrm_layer *layer) {
    return ((size_t)layer->inputs + 1) * layer->outputs;
}

static inline float *dlrm_layer_biases(const dlrm_layer *layer) {
    return layer->weights + (size_t)layer->inputs * layer->outputs;
}

/* Reads widths such as "512-256", "512,256" or "none". */
int dlrm_parse_hidden(const char *text, dlrm_hidden *hidden);

/* Appends a layer of zeros, which takes the outputs of the one before. */
int dlrm_add_layer(dlrm_model *model, int mlp, uint32_t outputs, dlrm_layer **layer);

/* Random weights, scaled so that a change in any input still shows after many layers. Free the
 * model even if this fails. */
int dlrm_model_seed(dlrm_model *model, const dlrm_hidden hidden[DLRM_MLPS], uint32_t width,
                    uint64_t seed);
void dlrm_model_free(dlrm_model *model);

/* One probability, by plain loops in doubles that share nothing with the kernels. `embeddings` has
 * the 26 rows, one after another. */
int dlrm_reference(const dlrm_model *model, const float *dense, const float *embeddings,
                   double *probability);

#endif
