/* The `volume` family. */
#include <errno.h>
#include <headrace/transfer.h>
#include <string.h>

#include "figures/figures.h"
#include "figures/volume_rig.h"
#include "kernels/transfer.h"

enum {
    MAX_SIDES = 3
};

static int warm_up_and_measure(struct trial *trial, struct side *sides, uint32_t count) {
    double unused = 0;
    for (uint32_t i = 0; i < count; i++)
        TRY(measure_once(&sides[i], &unused));
    return measure_sides(trial, NULL, sides, count);
}

static void note_path(struct volume_rig *rig, const hr_store *store) {
    result_note(rig->trial->result, "path", "%s", hr_store_explain(store));
}

/* Random reads by a kernel, on the grid that suits the first store, which is the baseline. */
static int compare_random_reads(struct volume_rig *rig, hr_store **stores, const char *const *names,
                                uint32_t count, struct side *sides) {
    struct transfer transfers[MAX_SIDES];
    struct kernel_side kernels[MAX_SIDES];
    for (uint32_t i = 0; i < count; i++) {
        transfers[i] = rig->transfer;
        transfers[i].blocks.store = stores[i];
        transfers[i].unit = "M reads/s";
        transfers[i].unit_of_block = 1e-6;
        kernels[i] = (struct kernel_side){&transfers[i], names[i], .kernel = &bench_read_async};
        if (i == 0)
            TRY(kernel_sides_tune(kernels, 1));
        kernels[i].shape = kernels[0].shape;
        sides[i] = kernel_side_of(&kernels[i]);
    }
    kernel_side_note(&kernels[0]);
    note_path(rig, stores[1]);
    return warm_up_and_measure(rig->trial, sides, count);
}

static int compare_layouts(struct volume_rig *rig) {
    static const char *const names[] = {"stripe", "ec"};
    hr_store *stores[2];
    struct side sides[2];
    TRY(volume_rig_open_writer(rig, 0));
    for (uint32_t i = 0; i < 2; i++)
        TRY(volume_rig_create_filled(rig, names[i]));
    TRY(volume_rig_close_writer(rig));
    for (uint32_t i = 0; i < 2; i++)
        TRY(volume_rig_open(rig, rig->pool_path, names[i], HR_READ, &stores[i]));
    TRY(compare_random_reads(rig, stores, names, 2, sides));
    struct result *result = rig->trial->result;
    result->value = result_ratio(result, NULL, "8+2 / stripe", sides[1].series, sides[0].series);
    return 0;
}

static int compare_with_file(struct volume_rig *rig) {
    static const char *const names[] = {"plain file", "checksums cached", "checksums uncached"};
    hr_store *stores[] = {rig->transfer.blocks.store, NULL, NULL};
    struct side sides[MAX_SIDES];
    TRY(volume_rig_open_writer(rig, 0));
    TRY(volume_rig_create_filled(rig, "stripe"));
    TRY(volume_rig_close_writer(rig));
    TRY(volume_rig_open(rig, rig->pool_path, "stripe", HR_READ, &stores[1]));
    /* The last store shares this writer's cache, which is the smallest there is: four pages. */
    TRY(volume_rig_open_writer(rig, 1));
    TRY(volume_rig_open(rig, rig->pool_path, "stripe", HR_READ, &stores[2]));
    TRY(compare_random_reads(rig, stores, names, MAX_SIDES, sides));
    struct result *result = rig->trial->result;
    result->value = result_ratio(result, NULL, "cached / file", sides[1].series, sides[0].series);
    result_ratio(result, NULL, "uncached / file", sides[2].series, sides[0].series);
    return 0;
}

struct sequential {
    struct volume_rig *rig;
    const char *name;
    hr_store *store; /* NULL for a volume that each run makes anew */
};

static int read_and_check(struct volume_rig *rig, hr_store *store, struct timer *timer) {
    timer_start(timer);
    TRY(hr_store_read(store, 0, rig->plain.bytes, rig->transfer.buffer, NULL, NULL));
    timer_stop(timer);
    return transfer_check(&rig->transfer);
}

static int run_read(void *state, struct timer *timer) {
    const struct sequential *side = state;
    return read_and_check(side->rig, side->store, timer);
}

static int run_write(void *state, struct timer *timer) {
    const struct sequential *side = state;
    struct volume_rig *rig = side->rig;
    hr_store *store = side->store;
    if (!store) {
        TRY(volume_rig_create(rig, side->name));
        TRY(volume_rig_open(rig, rig->pool_path, side->name, HR_WRITE, &store));
    }
    TRY(volume_rig_fill_buffer(rig, rig->transfer.generation + 1));
    timer_start(timer);
    TRY(hr_store_write(store, 0, rig->plain.bytes, rig->transfer.buffer, NULL));
    TRY(hr_store_flush(store, NULL));
    timer_stop(timer);
    struct timer unused;
    TRY(transfer_check(&rig->transfer)); /* which clears the buffer */
    TRY(read_and_check(rig, store, &unused));
    if (side->store)
        return 0;
    if (rig->transfer.generation == 1)
        note_path(rig, store);
    TRY(hr_close(store));
    return hr_volume_delete(rig->writer, side->name);
}

/* The figure is the first side over the second. The last is the plain file. */
static int compare_sequential(struct sequential *states, int (*run)(void *, struct timer *),
                              const char *ratio) {
    struct volume_rig *rig = states->rig;
    struct result *result = rig->trial->result;
    struct side sides[MAX_SIDES];
    for (uint32_t i = 0; i < MAX_SIDES; i++)
        sides[i] = (struct side){states[i].name, run, &states[i],
                                 .work = (double)rig->plain.bytes * 1e-9, .unit = "GB/s"};
    TRY(warm_up_and_measure(rig->trial, sides, MAX_SIDES));
    result->value = result_ratio(result, NULL, ratio, sides[0].series, sides[1].series);
    return 0;
}

static int compare_degraded(struct volume_rig *rig) {
    struct sequential states[] = {{rig, "degraded", NULL},
                                  {rig, "healthy", NULL},
                                  {rig, "plain file", rig->transfer.blocks.store}};
    TRY(volume_rig_open_writer(rig, 0));
    TRY(volume_rig_create_filled(rig, "ec"));
    TRY(volume_rig_close_writer(rig));
    TRY(volume_rig_open(rig, rig->degraded_path, "ec", HR_READ, &states[0].store));
    TRY(volume_rig_open(rig, rig->pool_path, "ec", HR_READ, &states[1].store));
    note_path(rig, states[0].store);
    if (!strstr(hr_store_explain(states[0].store), "degraded"))
        return hr_set_error(-EPROTO, "the volume is not degraded");
    return compare_sequential(states, run_read, "degraded / healthy");
}

static int compare_writes(struct volume_rig *rig) {
    struct sequential states[] = {
        {rig, "ec", NULL}, {rig, "stripe", NULL}, {rig, "plain file", rig->transfer.blocks.store}};
    TRY(volume_rig_open_writer(rig, 0));
    return compare_sequential(states, run_write, "8+2 / stripe");
}

int measure_volume_read(struct trial *trial) {
    return volume_rig_run(trial, compare_layouts);
}

int measure_volume_cost(struct trial *trial) {
    return volume_rig_run(trial, compare_with_file);
}

int measure_volume_degraded(struct trial *trial) {
    return volume_rig_run(trial, compare_degraded);
}

int measure_volume_write(struct trial *trial) {
    return volume_rig_run(trial, compare_writes);
}
