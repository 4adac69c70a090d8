/* overlap.dlrm, dlrm.staged and dlrm.worst: DLRM inference, fetching the next batch meanwhile. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "figures/dlrm_rig.h"
#include "figures/figures.h"

enum {
    MAX_QUEUES = 16,
    MAX_POINTS = 3 * MAX_ROWS,
    CONFIRMED_POINTS = 2,
    BALANCING_ROUNDS = 2,
    LIBRARY_FORMS = 2
};

static const struct {
    const char *name;
    dlrm_form form;
} forms[] = {{"hr_rows_prefetch", {true, true, 0}}, {"hr_rows_gather", {true, false, 0}},
             {"4 SMs", {true, false, 4}},           {"8 SMs", {true, false, 8}},
             {"16 SMs", {true, false, 16}},         {"32 SMs", {true, false, 32}}};

static const char *const compared[] = {"synchronous", "asynchronous", "speed-up",
                                       "GPU memory",  "host-staged",  NULL};
static const char *const with_hits[] = {"synchronous", "asynchronous", "speed-up", "hit rate",
                                        NULL};

enum {
    SPEED_UP = 2,
    FIRST_EXTRA = 3
};

/* ---- Single runs ---------------------------------------------------------------------------- */

static int fill_with_hits(struct dlrm_rig *rig, void *state) {
    double *cells = state;
    TRY(dlrm_rate(rig, DLRM_SYNCHRONOUS, &cells[0]));
    TRY(dlrm_rate(rig, DLRM_ASYNCHRONOUS, &cells[1]));
    cells[SPEED_UP] = cells[1] / cells[0];
    cells[FIRST_EXTRA] = rig->hit_rate;
    return 0;
}

static int fill_compared(struct dlrm_rig *rig, void *state) {
    double *cells = state;
    TRY(fill_with_hits(rig, cells));
    TRY(dlrm_rate(rig, DLRM_DEVICE_MEMORY, &cells[FIRST_EXTRA]));
    return dlrm_rate(rig, DLRM_HOST_STAGED, &cells[FIRST_EXTRA + 1]);
}

struct attempt {
    double passes;
    double *rate;
};

static int try_form(struct dlrm_rig *rig, void *state) {
    const struct attempt *attempt = state;
    rig->passes = attempt->passes;
    return dlrm_rate(rig, DLRM_ASYNCHRONOUS, attempt->rate);
}

/* Gives the point the fastest asynchronous form. */
static int choose_form(struct dlrm_data *data, double passes, struct dlrm_point *point) {
    static const char *const columns[] = {"k rows/s", NULL};
    struct result *result = data->trial->result;
    struct table *table = result_table(result, "fetching by", columns);
    uint32_t count =
        data->trial->session->scale == SCALE_FULL ? COUNT_OF(forms) : LIBRARY_FORMS + 1;
    uint32_t best = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct attempt attempt = {passes, result_row(result, table, "%s", forms[i].name)};
        point->form = forms[i].form;
        TRY(dlrm_with_rig(data, *point, try_form, &attempt));
        best = *attempt.rate > table->rows[best].cells[0] ? i : best;
    }
    point->form = forms[best].form;
    result_note(result, "fetching", "%s, of %u processors", forms[best].name,
                data->trial->session->processors);
    return 0;
}

static int note_path(struct dlrm_rig *rig, void *state) {
    (void)state;
    struct result *result = rig->data->trial->result;
    result_note(result, "path", "%s", hr_store_explain(rig->engine.tables.pieces.store));
    result_note(result, "setting", "%u batches of %u, cache %.3g MiB", rig->batches,
                rig->point.batch, (double)rig->point.cache_bytes / MIB);
    return 0;
}

static int start(struct dlrm_data *data, struct dlrm_point *point) {
    *point = (struct dlrm_point){data->sizes->batch, .cache_bytes = data->sizes->cache_bytes};
    TRY(dlrm_use_model(data, 0));
    return dlrm_with_rig(data, *point, note_path, NULL);
}

/* ---- overlap.dlrm --------------------------------------------------------------------------- */

/* Repeats the forward pass until it takes as long as the reads, if it does not already. */
static int balance(struct dlrm_rig *rig, void *state) {
    double reads = 0, compute = 0;
    TRY(dlrm_rate(rig, DLRM_READS_ALONE, &reads));
    for (uint32_t round = 0; round < BALANCING_ROUNDS; round++) {
        TRY(dlrm_rate(rig, DLRM_COMPUTE_ALONE, &compute));
        rig->passes = MAX(rig->passes * compute / reads, 1);
    }
    *(double *)state = rig->passes;
    return 0;
}

static int measure_model(struct dlrm_rig *rig, void *cells) {
    struct trial *trial = rig->data->trial;
    const char *name = rig->data->model_name;
    double passes = 0;
    TRY(fill_compared(rig, cells));
    TRY(balance(rig, &passes));
    result_note(trial->result, name, "%.2f forward passes a batch; %.0f%% hits", passes,
                rig->hit_rate * 100);
    struct side sides[] = {dlrm_side(rig, DLRM_ASYNCHRONOUS, false),
                           dlrm_side(rig, DLRM_COMPUTE_ALONE, false),
                           dlrm_side(rig, DLRM_READS_ALONE, false)};
    TRY(measure_sides(trial, name, sides, COUNT_OF(sides)));
    result_keep_worst(trial->result,
                      result_overlap(trial->result, name, OVERLAP_SERIES, sides[0].series,
                                     sides[1].series, sides[2].series));
    return 0;
}

static int measure_models(struct dlrm_data *data) {
    struct result *result = data->trial->result;
    struct dlrm_point point;
    double passes = 1;
    TRY(start(data, &point));
    TRY(dlrm_with_rig(data, point, balance, &passes));
    TRY(choose_form(data, passes, &point));
    struct table *in_ram = result_table(result, "model, k rows/s", compared);
    struct table *simulated =
        result_table(result, "model on a simulated drive, k rows/s", with_hits);
    result_note(result, "simulated drive", SIMULATED_NVME);
    for (uint32_t model = 0; model < DLRM_MODELS; model++) {
        if (model)
            TRY(dlrm_use_model(data, model));
        point.simulated = false;
        TRY(dlrm_with_rig(data, point, measure_model,
                          result_row(result, in_ram, "%s", data->model_name)));
        point.simulated = true;
        TRY(dlrm_with_rig(data, point, fill_with_hits,
                          result_row(result, simulated, "%s", data->model_name)));
    }
    return 0;
}

int measure_overlap_dlrm(struct trial *trial) {
    return dlrm_with_data(trial, measure_models);
}

/* ---- dlrm.staged ---------------------------------------------------------------------------- */

static int compare_ways(struct dlrm_rig *rig, const char *setting, enum dlrm_way other,
                        const char *name) {
    struct trial *trial = rig->data->trial;
    struct side sides[] = {dlrm_side(rig, DLRM_ASYNCHRONOUS, true), dlrm_side(rig, other, true)};
    TRY(measure_sides(trial, setting, sides, COUNT_OF(sides)));
    result_keep_worst(trial->result,
                      result_ratio(trial->result, setting, name, sides[0].series, sides[1].series));
    return 0;
}

static int compare_with_staged(struct dlrm_rig *rig, void *state) {
    (void)state;
    return compare_ways(rig, rig->data->model_name, DLRM_HOST_STAGED, "asynchronous / host-staged");
}

static int measure_beside_staged(struct dlrm_data *data) {
    struct dlrm_point point;
    TRY(start(data, &point));
    point.form = forms[0].form;
    result_note(data->trial->result, "fetching", "%s", forms[0].name);
    for (uint32_t model = 0; model < DLRM_MODELS; model++) {
        if (model)
            TRY(dlrm_use_model(data, model));
        TRY(dlrm_with_rig(data, point, compare_with_staged, NULL));
    }
    return 0;
}

int measure_dlrm_staged(struct trial *trial) {
    return dlrm_with_data(trial, measure_beside_staged);
}

/* ---- dlrm.worst ----------------------------------------------------------------------------- */

struct sweeps {
    struct dlrm_data *data;
    struct visited {
        struct dlrm_point point;
        char name[NAME_BYTES];
        double speed_up;
    } points[MAX_POINTS];
    uint32_t count;
};

static int visit(struct sweeps *all, struct table *table, struct dlrm_point point, const char *what,
                 uint64_t value, const char *unit) {
    double *cells = result_row(all->data->trial->result, table, "%" PRIu64 "%s", value, unit);
    TRY(dlrm_with_rig(all->data, point, table->columns == compared ? fill_compared : fill_with_hits,
                      cells));
    struct visited *seen = &all->points[all->count++];
    *seen = (struct visited){point, .speed_up = cells[SPEED_UP]};
    snprintf(seen->name, sizeof(seen->name), "%s %" PRIu64 "%s", what, value, unit);
    return 0;
}

static int sweep(struct sweeps *all, struct dlrm_point base) {
    struct result *result = all->data->trial->result;
    const struct dlrm_sizes *sizes = all->data->sizes;
    uint32_t shift = sizes->sweep_shift;
    struct table *table = result_table(result, "batch, k rows/s", compared);
    struct dlrm_point point = base;
    for (point.batch = 1; point.batch <= sizes->batch; point.batch <<= MIN(shift, 2))
        TRY(visit(all, table, point, "batch", point.batch, ""));
    table = result_table(result, "queues, k rows/s", with_hits);
    point = base;
    for (point.queues = 1; point.queues <= MAX_QUEUES; point.queues <<= shift)
        TRY(visit(all, table, point, "queues", point.queues, ""));
    table = result_table(result, "cache, k rows/s", with_hits);
    point = base;
    for (point.cache_bytes = MIB; point.cache_bytes < sizes->largest_cache; point.cache_bytes *= 4)
        TRY(visit(all, table, point, "cache", point.cache_bytes / MIB, " MiB"));
    point.cache_bytes = sizes->largest_cache;
    return visit(all, table, point, "cache", point.cache_bytes / MIB, " MiB");
}

static int confirm(struct dlrm_rig *rig, void *name) {
    return compare_ways(rig, name, DLRM_SYNCHRONOUS, "asynchronous / synchronous");
}

static int compare_speed_ups(const void *left, const void *right) {
    double a = ((const struct visited *)left)->speed_up;
    double b = ((const struct visited *)right)->speed_up;
    return (a > b) - (a < b);
}

static int measure_sweeps(struct dlrm_data *data) {
    struct sweeps all = {.data = data};
    struct dlrm_point base;
    TRY(start(data, &base));
    base.form = forms[0].form;
    result_note(data->trial->result, "fetching", "%s", forms[0].name);
    TRY(sweep(&all, base));
    qsort(all.points, all.count, sizeof(*all.points), compare_speed_ups);
    for (uint32_t i = 0; i < CONFIRMED_POINTS; i++)
        TRY(dlrm_with_rig(data, all.points[i].point, confirm, all.points[i].name));
    return 0;
}

int measure_dlrm_worst(struct trial *trial) {
    return dlrm_with_data(trial, measure_sweeps);
}
