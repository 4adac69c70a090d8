#include "figures/dlrm_rig.h"

#include <errno.h>
#include <math.h>
#include <sys/param.h>

#include "apps/scan/streams.h"
#include "baselines/staged.h"
#include "kernels/embeddings.h"

enum {
    WARMING_IDS_PER_LINE = 4,
    SIMULATED_BATCHES = 16
};

/* cuBLAS sums in another order for another batch size. */
static const float tolerance = 5e-5F;

struct run {
    struct dlrm_rig *rig;
    uint32_t steps;
    bool repeats_last; /* It goes round the batches that a whole run leaves in the slots. */
    dlrm_form form;
    dlrm_feed feed;
    struct staged_team *team;
};

static size_t first_sample(const struct run *run, uint64_t step) {
    uint64_t batch =
        run->repeats_last ? run->rig->batches - RELAY_SLOTS + step % RELAY_SLOTS : step;
    return batch * run->rig->point.batch;
}

static int load(void *state, uint64_t step, dlrm_inputs inputs) {
    const struct run *run = state;
    const struct dlrm_data *data = run->rig->data;
    size_t batch = run->rig->point.batch, first = first_sample(run, step);
    if (step >= run->steps)
        return 0;
    memcpy(inputs.ids, data->ids + first * CRITEO_CATEGORIES,
           batch * CRITEO_CATEGORIES * sizeof(int64_t));
    memcpy(inputs.dense, data->dense + first * CRITEO_COUNTS,
           batch * CRITEO_COUNTS * sizeof(float));
    return (int)batch;
}

static int check(void *state, uint64_t step, const float *probabilities, uint32_t samples) {
    const struct run *run = state;
    const struct dlrm_data *data = run->rig->data;
    float *expected = data->expected + first_sample(run, step);
    if (!data->has_expected)
        memcpy(expected, probabilities, samples * sizeof(float));
    for (uint32_t i = 0; run->feed.passes > 0 && i < samples; i++)
        if (!(fabsf(probabilities[i] - expected[i]) <= tolerance))
            return hr_set_error(-EBADMSG, "sample %zu scored %.7g, not %.7g",
                                first_sample(run, step) + i, probabilities[i], expected[i]);
    return 0;
}

static int keep_embeddings(void *state, uint64_t step, const dlrm_slot *slot, void *stream) {
    (void)state, (void)step, (void)slot, (void)stream;
    return 0;
}

static int gather_on_device(void *state, uint64_t step, const dlrm_slot *slot, void *stream) {
    (void)step;
    const struct dlrm_rig *rig = ((const struct run *)state)->rig;
    uint32_t width = rig->data->sizes->width;
    struct embedding_arguments gather = {
        rig->data->device_table, slot->device.ids, slot->embeddings,
        (uint64_t)slot->samples * CRITEO_CATEGORIES * width, width};
    hr_grid grid = hr_grid_for(rig->context, gather.count / 4);
    grid.stream = stream;
    return hr_launch(rig->context, &bench_gather_table, grid, &gather);
}

static int gather_on_host(void *state, uint64_t step, const dlrm_slot *slot, void *stream) {
    const struct run *run = state;
    const struct dlrm_data *data = run->rig->data;
    size_t count = (size_t)slot->samples * CRITEO_CATEGORIES, bytes = count * data->row_bytes;
    char *staged = data->staged + step % RELAY_SLOTS * bytes;
    staged_gather(run->team, (struct staged_rows){(const char *)data->mapped, data->row_bytes,
                                                  slot->host.ids, count, staged});
    return stream_copy(run->rig->context, slot->embeddings, staged, bytes, stream);
}

static int execute(struct run *run) {
    run->feed.load = load;
    run->feed.deliver = check;
    run->feed.state = run;
    return dlrm_run(&run->rig->engine, run->form, &run->feed);
}

static int execute_with_team(void *state, struct staged_team *team) {
    ((struct run *)state)->team = team;
    return execute(state);
}

/* Every run starts from the cache that the same other samples leave. */
static int warm_cache(const struct dlrm_rig *rig, hr_stats *before) {
    const struct dlrm_data *data = rig->data;
    hr_rows table = rig->engine.tables.pieces;
    uint64_t batch_ids = (uint64_t)data->sizes->batch * CRITEO_CATEGORIES;
    uint64_t ids = MIN(rig->point.cache_bytes / data->row_bytes * WARMING_IDS_PER_LINE,
                       batch_ids * data->sizes->batches);
    TRY(hr_store_invalidate(table.store, NULL));
    for (uint64_t done = 0; done < ids; done += batch_ids)
        TRY(hr_rows_gather(table, (hr_ids){data->warming_ids + done, batch_ids, HR_TYPE_I64, 0},
                           data->warming_rows, NULL));
    TRY(hr_sync(rig->context, NULL));
    return hr_get_stats(rig->context, before, sizeof(*before));
}

static int note_hit_rate(struct dlrm_rig *rig, const hr_stats *before) {
    hr_stats after;
    TRY(hr_get_stats(rig->context, &after, sizeof(after)));
    rig->hit_rate = 1 - (double)(after.misses - before->misses) /
                            ((double)rig->batches * rig->point.batch * CRITEO_CATEGORIES);
    return 0;
}

static int run_way(void *state, struct timer *timer) {
    struct dlrm_rig *rig = ((struct dlrm_runner *)state)->rig;
    enum dlrm_way way = ((struct dlrm_runner *)state)->way;
    struct run run = {rig, rig->batches, .feed.passes = way == DLRM_READS_ALONE ? 0 : rig->passes};
    struct run last = {rig, RELAY_SLOTS, .repeats_last = true, .feed.passes = 1};
    hr_stats before = {0};
    if (way == DLRM_ASYNCHRONOUS)
        run.form = rig->point.form;
    TRY(dlrm_prepare(&rig->engine, run.form));
    if (way == DLRM_HOST_STAGED) {
        run.form.asynchronous = true;
        run.feed.fetch = gather_on_host;
        return staged_run(execute_with_team, &run, timer);
    }
    if (way == DLRM_DEVICE_MEMORY) {
        run.form.asynchronous = true;
        run.feed.fetch = last.feed.fetch = gather_on_device;
        TRY(execute(&last)); /* loads the kernel */
    } else if (way == DLRM_COMPUTE_ALONE) {
        run.form.asynchronous = run.repeats_last = true;
        run.feed.fetch = keep_embeddings;
        TRY(execute(&last));
    } else {
        TRY(warm_cache(rig, &before));
    }
    timer_start(timer);
    TRY(execute(&run));
    timer_stop(timer);
    last.feed.fetch = keep_embeddings;
    if (way == DLRM_READS_ALONE)
        return execute(&last); /* scores what it fetched last */
    return way == DLRM_SYNCHRONOUS ? note_hit_rate(rig, &before) : 0;
}

struct side dlrm_side(struct dlrm_rig *rig, enum dlrm_way way, bool as_rate) {
    static const char *const names[DLRM_WAYS] = {"synchronous", "asynchronous", "GPU memory",
                                                 "host-staged", "I/O alone",    "compute alone"};
    rig->runners[way] = (struct dlrm_runner){rig, way};
    return (struct side){names[way], run_way, &rig->runners[way],
                         as_rate ? (double)rig->batches * rig->point.batch / 1e3 : 0,
                         .unit = "k rows/s"};
}

int dlrm_rate(struct dlrm_rig *rig, enum dlrm_way way, double *rate) {
    struct side side = dlrm_side(rig, way, true);
    *rate = NAN;
    return way == DLRM_DEVICE_MEMORY && !rig->data->device_table ? 0 : measure_once(&side, rate);
}

static int open_rig(struct dlrm_rig *rig) {
    struct dlrm_data *data = rig->data;
    const struct dlrm_point *point = &rig->point;
    hr_options options = data->trial->session->options;
    options.cache_bytes = point->cache_bytes;
    options.queue_count = point->queues ? point->queues : options.queue_count;
    if (point->form.processors && options.service == HR_AUTO)
        options.service = HR_OFF;
    TRY(hr_create(&options, &rig->context));

    char name[TEXT_BYTES];
    snprintf(name, sizeof(name), "%s%s", point->simulated ? "sim:" SIMULATED_NVME ":" : "",
             data->file.path);
    hr_store_options lines = {sizeof(lines), .line_bytes = (uint32_t)data->row_bytes};
    number_matrix matrix = {NULL, "the table", data->rows, data->sizes->width,
                            .format = {'f', sizeof(float), false}};
    dlrm_tables tables;
    TRY(hr_open(rig->context, name, HR_READ | HR_BUFFERED, &lines, &matrix.store));
    TRY(dlrm_tables_divide(&tables, &matrix));
    TRY(dlrm_open(&rig->engine, rig->context, &data->model, &tables, point->batch));
    if (data->has_expected)
        return 0;
    /* A model's first point has the full batch, so this scores every sample. */
    TRY(execute(&(struct run){rig, data->sizes->batches, .feed.passes = 1}));
    return dlrm_confirm_expected(data);
}

int dlrm_with_rig(struct dlrm_data *data, struct dlrm_point point,
                  int (*body)(struct dlrm_rig *rig, void *state), void *state) {
    struct dlrm_rig rig = {data, point, MIN(data->samples / point.batch, data->sizes->max_batches),
                           .passes = 1};
    if (point.simulated)
        rig.batches = MIN(rig.batches, SIMULATED_BATCHES);
    /* Few queues keep few engine threads busy, and a whole run would take seconds. */
    if (point.queues)
        rig.batches = MIN(rig.batches, MAX(point.queues, 2) * RELAY_SLOTS);
    int status = open_rig(&rig);
    if (!status)
        status = body(&rig, state);
    dlrm_close(&rig.engine);
    int closed = hr_destroy(rig.context);
    return status ? status : closed;
}
