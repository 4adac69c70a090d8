#include "apps/dlrm/model.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "apps/scan/seeded.h"
#include "headrace/headrace.h"
#include "tensorfile/files.h"

static const float BIAS_RANGE = 0.05F;

int dlrm_parse_hidden(const char *text, dlrm_hidden *hidden) {
    hidden->count = 0;
    for (const char *at = strcmp(text, "none") ? text : ""; *at;) {
        char *end = NULL;
        unsigned long width = *at >= '0' && *at <= '9' ? strtoul(at, &end, 10) : 0;
        if (!width || width > DLRM_MAX_WIDTH || hidden->count == DLRM_MAX_LAYERS - 1 ||
            (*end && ((*end != '-' && *end != ',') || !end[1])))
            return hr_set_error(-EINVAL,
                                "'%s' is not a list such as 512-256, of at most %d widths from 1 "
                                "to %d",
                                text, DLRM_MAX_LAYERS - 1, DLRM_MAX_WIDTH);
        hidden->widths[hidden->count++] = (uint32_t)width;
        at = end + (*end != 0);
    }
    return 0;
}

int dlrm_add_layer(dlrm_model *model, int mlp, uint32_t outputs, dlrm_layer **layer) {
    dlrm_mlp *to = &model->mlps[mlp];
    if (to->count == DLRM_MAX_LAYERS || !outputs || outputs > DLRM_MAX_WIDTH) {
        hr_set_error(-EINVAL, "an MLP may have %d layers, of 1 to %d outputs", DLRM_MAX_LAYERS,
                     DLRM_MAX_WIDTH);
        return -EINVAL;
    }
    uint32_t inputs = to->count            ? to->layers[to->count - 1].outputs
                      : mlp == DLRM_BOTTOM ? CRITEO_COUNTS
                                           : model->width + DLRM_PAIRS;
    *layer = &to->layers[to->count++];
    **layer = (dlrm_layer){inputs, outputs, NULL};
    if (mlp == DLRM_BOTTOM)
        model->width = outputs;
    (*layer)->weights = allocate(dlrm_layer_floats(*layer), sizeof(float), "a layer's weights");
    return (*layer)->weights ? 0 : -ENOMEM;
}

/* He's range keeps the activations' size from layer to layer. An MLP's last layer is smaller, so
 * that the products of the vectors stay moderate and the sigmoid is not saturated. */
static void seed_layer(dlrm_layer *layer, bool is_last, uint64_t seed) {
    float range = sqrtf((is_last ? 0.5F : 6.0F) / (float)layer->inputs);
    size_t weights = (size_t)layer->inputs * layer->outputs;
    for (size_t i = 0; i < dlrm_layer_floats(layer); ++i)
        layer->weights[i] = seeded_float(seed, i) * (i < weights ? range : BIAS_RANGE);
}

int dlrm_model_seed(dlrm_model *model, const dlrm_hidden hidden[DLRM_MLPS], uint32_t width,
                    uint64_t seed) {
    *model = (dlrm_model){0};
    for (int mlp = 0; mlp < DLRM_MLPS; ++mlp)
        for (uint32_t i = 0; i <= hidden[mlp].count; ++i) {
            bool is_last = i == hidden[mlp].count;
            uint32_t outputs = !is_last ? hidden[mlp].widths[i] : mlp == DLRM_BOTTOM ? width : 1;
            dlrm_layer *layer = NULL;
            int status = dlrm_add_layer(model, mlp, outputs, &layer);
            if (status)
                return status;
            seed_layer(layer, is_last, seeded_word(seed, (uint64_t)mlp * DLRM_MAX_LAYERS + i));
        }
    return 0;
}

void dlrm_model_free(dlrm_model *model) {
    for (int mlp = 0; mlp < DLRM_MLPS; ++mlp)
        for (uint32_t i = 0; i < model->mlps[mlp].count; ++i)
            free(model->mlps[mlp].layers[i].weights);
    *model = (dlrm_model){0};
}
