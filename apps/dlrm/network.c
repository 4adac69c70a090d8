#include "apps/dlrm/network.h"

#include <errno.h>
#include <sys/param.h>

#include "apps/dlrm/dlrm_kernels.h"
#include "apps/scan/matrix.h"

enum {
    ALIGNED_FLOATS = 64, /* cuBLAS's fastest kernels want aligned matrices */
    BLOCK_THREADS = 256,
    THREAD_OUTPUTS = 4,
    CPU_THREAD_OUTPUTS = 1 << 16
};

static float *take(float *memory, size_t *used, size_t floats) {
    float *part = memory ? memory + *used : NULL;
    *used += roundup(floats, ALIGNED_FLOATS);
    return part;
}

/* Gives the floats that it all takes. */
static size_t lay_out(dlrm_network *network, size_t batch) {
    size_t used = 0;
    size_t widest = 0;
    for (dlrm_mlp *mlp = network->model.mlps; mlp < network->model.mlps + DLRM_MLPS; ++mlp)
        for (dlrm_layer *layer = mlp->layers; layer < mlp->layers + mlp->count; ++layer) {
            layer->weights = take(network->memory, &used, dlrm_layer_floats(layer));
            widest = MAX(widest, MAX(layer->inputs, layer->outputs));
        }
    for (int i = 0; i < 2; ++i)
        network->activations[i] = take(network->memory, &used, batch * widest);
    network->vectors = take(network->memory, &used, batch * DLRM_VECTORS * network->model.width);
    network->vector_products = take(network->memory, &used, batch * DLRM_VECTORS * DLRM_VECTORS);
    return used;
}

int dlrm_network_open(dlrm_network *network, hr_context *context, const dlrm_model *model,
                      number_format format, uint32_t batch, void *stream) {
    *network =
        (dlrm_network){.context = context, .stream = stream, .model = *model, .format = format};
    if ((uint64_t)batch * MAX(DLRM_VECTORS * model->width, DLRM_MAX_WIDTH + DLRM_PAIRS) > INT32_MAX)
        return hr_set_error(-EINVAL, "a batch of %u is too large for embeddings of %u columns",
                            batch, model->width);
    int status = multiplier_open(&network->products, context, stream);
    status = alloc_unless(status, context, HR_MEMORY_DEVICE,
                          lay_out(network, batch) * sizeof(float), &network->memory);
    lay_out(network, batch);
    for (int mlp = 0; mlp < DLRM_MLPS; ++mlp)
        for (uint32_t i = 0; i < model->mlps[mlp].count && !status; ++i) {
            const dlrm_layer *layer = &model->mlps[mlp].layers[i];
            status = hr_memcpy(context, network->model.mlps[mlp].layers[i].weights, layer->weights,
                               dlrm_layer_floats(layer) * sizeof(float), stream);
        }
    return status;
}

void dlrm_network_close(dlrm_network *network) {
    multiplier_close(&network->products);
    hr_free(network->context, network->memory);
    network->memory = NULL;
}

/* Short blocks, however many, so that the work flows round any SMs that are fetching. */
static int launch(const dlrm_network *network, const hr_kernel *kernel, dlrm_arguments call) {
    hr_grid grid = {call.count / (BLOCK_THREADS * THREAD_OUTPUTS) + 1, BLOCK_THREADS,
                    network->stream};
    if (hr_device_of(network->context) == HR_DEVICE_CPU)
        grid = (hr_grid){call.count / CPU_THREAD_OUTPUTS + 1, 1, NULL};
    call.format = network->format;
    return hr_launch(network->context, kernel, grid, &call);
}

static float *other_buffer(const dlrm_network *network, const float *values) {
    return network->activations[values == network->activations[0]];
}

/* Leaves `*values` at the outputs. With `probabilities`, the last layer writes those instead. */
static int run_mlp(const dlrm_network *network, int which, uint32_t samples, const float **values,
                   float *probabilities) {
    const dlrm_mlp *mlp = &network->model.mlps[which];
    int status = 0;
    for (uint32_t i = 0; i < mlp->count && !status; ++i) {
        const dlrm_layer *layer = &mlp->layers[i];
        bool ends = probabilities && i + 1 == mlp->count;
        float *sums = other_buffer(network, *values);
        matrix_product product = {*values,        layer->weights, sums, samples,
                                  layer->outputs, layer->inputs,  1};
        dlrm_arguments call = {.values = sums,
                               .others = dlrm_layer_biases(layer),
                               .to = ends ? probabilities : sums,
                               .count = samples * layer->outputs,
                               .width = layer->outputs};
        if (!(status = multiplier_run(&network->products, &product)))
            status = launch(network, ends ? &dlrm_sigmoid : &dlrm_relu, call);
        *values = sums;
    }
    return status;
}

int dlrm_forward(const dlrm_network *network, uint32_t samples, const float *dense,
                 const void *embeddings, float *probabilities) {
    uint32_t width = network->model.width;
    const float *values = dense;
    int status = run_mlp(network, DLRM_BOTTOM, samples, &values, NULL);
    dlrm_arguments stack = {values, embeddings, network->vectors, samples * DLRM_VECTORS * width,
                            .width = width};
    matrix_product pairs = {network->vectors, network->vectors, network->vector_products,
                            DLRM_VECTORS,     DLRM_VECTORS,     width,
                            samples};
    dlrm_arguments interact = {values, network->vector_products, other_buffer(network, values),
                               samples * (width + DLRM_PAIRS), .width = width};
    if (status || (status = launch(network, &dlrm_stack, stack)) ||
        (status = multiplier_run(&network->products, &pairs)) ||
        (status = launch(network, &dlrm_interact, interact)))
        return status;
    values = interact.to;
    return run_mlp(network, DLRM_TOP, samples, &values, probabilities);
}
