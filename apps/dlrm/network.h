/* A model on the device, and its forward pass. */
#ifndef APPS_DLRM_NETWORK_H
#define APPS_DLRM_NETWORK_H

#include "apps/dlrm/model.h"
#include "apps/dlrm/products.h"
#include "apps/scan/elements.h"

typedef struct dlrm_network {
    hr_context *context;
    void *stream;
    multiplier products;
    dlrm_model model; /* whose weights are in `memory` */
    number_format format;
    float *memory;
    float *activations[2];
    float *vectors;
    float *vector_products;
} dlrm_network;

/* For at most `batch` samples at a time, with embeddings of `format`. Close it even on failure. */
int dlrm_network_open(dlrm_network *network, hr_context *context, const dlrm_model *model,
                      number_format format, uint32_t batch, void *stream);
void dlrm_network_close(dlrm_network *network);

/* Enqueues the pass. The arrays are device or pinned memory. */
int dlrm_forward(const dlrm_network *network, uint32_t samples, const float *dense,
                 const void *embeddings, float *probabilities);

#endif
