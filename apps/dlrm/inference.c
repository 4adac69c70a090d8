#include "apps/dlrm/inference.h"

#include <errno.h>
#include <math.h>
#include <sys/param.h>

#include "apps/scan/streams.h"

enum {
    INPUT_ALIGNMENT = 256
};

typedef struct run_state {
    dlrm_inference *engine;
    dlrm_form form;
    const dlrm_feed *feed;
} run_state;

static uint64_t id_count(const dlrm_inference *engine, uint32_t samples) {
    return (uint64_t)samples * CRITEO_CATEGORIES * engine->tables.embedding_pieces;
}

static size_t id_bytes(const dlrm_inference *engine) {
    return roundup(id_count(engine, engine->batch) * sizeof(int64_t), INPUT_ALIGNMENT);
}

static size_t input_bytes(const dlrm_inference *engine, uint32_t samples) {
    return id_bytes(engine) + sizeof(float) * CRITEO_COUNTS * samples;
}

static int open_slot(const dlrm_inference *engine, dlrm_slot *slot) {
    hr_context *context = engine->context;
    uint64_t ids = id_count(engine, engine->batch);
    size_t inputs = input_bytes(engine, engine->batch);
    int status = alloc_unless(0, context, HR_MEMORY_PINNED, inputs, &slot->host.ids);
    status = alloc_unless(status, context, HR_MEMORY_DEVICE, inputs, &slot->device.ids);
    status = alloc_unless(status, context, HR_MEMORY_DEVICE, ids * engine->tables.pieces.row_bytes,
                          &slot->embeddings);
    status = alloc_unless(status, context, HR_MEMORY_PINNED, engine->batch * sizeof(float),
                          &slot->probabilities);
    if (!status) {
        slot->host.dense = (float *)((char *)slot->host.ids + id_bytes(engine));
        slot->device.dense = (float *)((char *)slot->device.ids + id_bytes(engine));
    }
    return status;
}

static int forward(const dlrm_inference *engine, const dlrm_slot *slot, uint32_t samples) {
    if (slot->pass && samples == engine->batch)
        return recording_play(engine->context, slot->pass, engine->line.compute_stream);
    return dlrm_forward(&engine->network, samples, slot->device.dense, slot->embeddings,
                        slot->probabilities);
}

static void forget_pass(const dlrm_inference *engine, dlrm_slot *slot) {
    recording_destroy(engine->context, slot->pass);
    slot->pass = NULL;
}

/* A pass has some twenty kernels. With a small batch, launching them one by one takes longer than
 * running them, and leaves nothing for a fetch to overlap. */
static int record_pass(const dlrm_inference *engine, dlrm_slot *slot) {
    void *stream = engine->line.compute_stream;
    if (hr_device_of(engine->context) == HR_DEVICE_CPU)
        return 0;
    int status = recording_begin(engine->context, stream);
    if (status)
        return status;
    status = forward(engine, slot, engine->batch);
    return recording_end(engine->context, stream, status, &slot->pass);
}

int dlrm_open(dlrm_inference *engine, hr_context *context, const dlrm_model *model,
              const dlrm_tables *tables, uint32_t batch) {
    *engine = (dlrm_inference){.context = context, .tables = *tables, .batch = batch};
    if (tables->width != model->width)
        return hr_set_error(-EINVAL,
                            "the tables have %u columns, but the bottom MLP has %u outputs",
                            tables->width, model->width);
    int status = relay_open(&engine->line, context);
    if (!status)
        status = dlrm_network_open(&engine->network, context, model, tables->format, batch,
                                   engine->line.compute_stream);
    for (int i = 0; i < RELAY_SLOTS && !status; ++i)
        status = open_slot(engine, &engine->slots[i]);
    return status;
}

void dlrm_close(dlrm_inference *engine) {
    for (dlrm_slot *slot = engine->slots; slot < engine->slots + RELAY_SLOTS; ++slot) {
        forget_pass(engine, slot);
        hr_free(engine->context, slot->host.ids);
        hr_free(engine->context, slot->device.ids);
        hr_free(engine->context, slot->embeddings);
        hr_free(engine->context, slot->probabilities);
    }
    dlrm_network_close(&engine->network);
    relay_close(&engine->line);
    *engine = (dlrm_inference){0};
}

static dlrm_slot *slot_at(const run_state *run, uint64_t step) {
    return &run->engine->slots[step % RELAY_SLOTS];
}

static hr_ids ids_of(const dlrm_inference *engine, const dlrm_slot *slot) {
    return (hr_ids){slot->device.ids, id_count(engine, slot->samples), HR_TYPE_I64, 0};
}

static int load(void *state, uint64_t step) {
    const run_state *run = state;
    dlrm_slot *slot = slot_at(run, step);
    int samples = run->feed->load(run->feed->state, step, slot->host);
    slot->samples = (uint32_t)MAX(samples, 0);
    return MIN(samples, 1);
}

static int upload(const dlrm_inference *engine, const dlrm_slot *slot, void *stream) {
    return stream_copy(engine->context, slot->device.ids, slot->host.ids,
                       input_bytes(engine, slot->samples), stream);
}

static int fetch(void *state, uint64_t step, bool ahead, void *stream) {
    (void)ahead;
    const run_state *run = state;
    const dlrm_inference *engine = run->engine;
    const dlrm_slot *slot = slot_at(run, step);
    bool prefetched = step && run->form.asynchronous && run->form.prefetches;
    int status = prefetched ? 0 : upload(engine, slot, stream);
    if (status)
        return status;
    if (run->feed->fetch)
        return run->feed->fetch(run->feed->state, step, slot, stream);
    if (run->form.processors)
        return hr_rows_gather_on(engine->tables.pieces, ids_of(engine, slot), slot->embeddings,
                                 run->form.processors, stream);
    return hr_rows_gather(engine->tables.pieces, ids_of(engine, slot), slot->embeddings, stream);
}

static int prefetch(void *state, uint64_t step, void *stream) {
    const run_state *run = state;
    const dlrm_inference *engine = run->engine;
    const dlrm_slot *slot = slot_at(run, step);
    int status = upload(engine, slot, stream);
    return status ? status : hr_rows_prefetch(engine->tables.pieces, ids_of(engine, slot), stream);
}

static int compute(void *state, uint64_t step, void *stream) {
    (void)stream; /* The network has it. */
    const run_state *run = state;
    const dlrm_slot *slot = slot_at(run, step);
    int status = 0;
    for (uint64_t left = (uint64_t)llround(run->feed->passes * slot->samples); left && !status;) {
        uint32_t samples = (uint32_t)((left - 1) % slot->samples + 1);
        status = forward(run->engine, slot, samples);
        left -= samples;
    }
    return status;
}

static int deliver(void *state, uint64_t step) {
    const run_state *run = state;
    const dlrm_slot *slot = slot_at(run, step);
    return run->feed->deliver(run->feed->state, step, slot->probabilities, slot->samples);
}

int dlrm_prepare(dlrm_inference *engine, dlrm_form form) {
    uint32_t taken = form.asynchronous ? form.processors : 0;
    for (int i = 0; i < RELAY_SLOTS; ++i)
        forget_pass(engine, &engine->slots[i]);
    int status =
        multiplier_plan_for(&engine->network.products, processors_beside(engine->context, taken));
    /* A kernel's first launch waits for all that are running, so none may come beside a fetch. */
    if (!status)
        status = forward(engine, engine->slots, engine->batch);
    for (int i = 0; i < RELAY_SLOTS && !status; ++i)
        status = record_pass(engine, &engine->slots[i]);
    return status ? status : hr_sync(engine->context, engine->line.compute_stream);
}

int dlrm_run(dlrm_inference *engine, dlrm_form form, const dlrm_feed *feed) {
    relay_stages stages = {load, fetch, form.prefetches ? prefetch : NULL, compute, deliver};
    run_state run = {engine, form, feed};
    return relay_run(&engine->line, &stages, &run, form.asynchronous);
}
