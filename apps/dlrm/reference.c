#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "apps/dlrm/model.h"
#include "tensorfile/files.h"

enum {
    MAX_VALUES = DLRM_MAX_WIDTH + DLRM_PAIRS
};

static void apply_mlp(const dlrm_mlp *mlp, bool ends_linear, double *values, double *spare) {
    for (uint32_t number = 0; number < mlp->count; ++number) {
        const dlrm_layer *layer = &mlp->layers[number];
        bool is_linear = ends_linear && number + 1 == mlp->count;
        for (size_t output = 0; output < layer->outputs; ++output) {
            double sum = dlrm_layer_biases(layer)[output];
            for (size_t input = 0; input < layer->inputs; ++input)
                sum += layer->weights[output * layer->inputs + input] * values[input];
            spare[output] = sum < 0 && !is_linear ? 0 : sum;
        }
        memcpy(values, spare, layer->outputs * sizeof *values);
    }
}

int dlrm_reference(const dlrm_model *model, const float *dense, const float *embeddings,
                   double *probability) {
    double *values = allocate(2ULL * MAX_VALUES, sizeof *values, "the reference's activations");
    if (!values)
        return -ENOMEM;
    for (int i = 0; i < CRITEO_COUNTS; ++i)
        values[i] = dense[i];
    apply_mlp(&model->mlps[DLRM_BOTTOM], false, values, values + MAX_VALUES);

    size_t width = model->width;
    double *pair = values + width;
    for (size_t i = 1; i < DLRM_VECTORS; ++i)
        for (size_t j = 0; j < i; ++j, ++pair) {
            *pair = 0;
            for (size_t k = 0; k < width; ++k)
                *pair += embeddings[(i - 1) * width + k] *
                         (j ? embeddings[(j - 1) * width + k] : values[k]);
        }
    apply_mlp(&model->mlps[DLRM_TOP], true, values, values + MAX_VALUES);
    *probability = 1 / (1 + exp(-values[0]));
    free(values);
    return 0;
}
