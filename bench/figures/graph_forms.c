/* graph.half_sms and graph.async: the asynchronous forms against the synchronous ones. */
#include <stdio.h>

#include "figures/figures.h"
#include "figures/graph_rig.h"

enum {
    /* Seven sixteenths of the SMs, and the service kernel's four, are under half of a large GPU. */
    SIXTEENTHS = 7,
    SWEEP_FACTOR = 4
};

static const uint32_t search_scales[SCALE_COUNT] = {20, 17, 12};
static const uint32_t weighted_scales[SCALE_COUNT] = {18, 15, 11};

static const char *const algorithm_names[GRAPH_ALGORITHMS] = {
#define NAME_OF(name, algorithm) [algorithm] = #name,
    GRAPH_SWEEPS(NAME_OF)};

/* Both forms of one algorithm, in one place, on as many processors. */
struct pair {
    struct graph_side forms[2];
    struct side sides[2];
};

static void pair_up(struct pair *pair, const struct placement *placement, graph_algorithm algorithm,
                    uint32_t processors) {
    pair->forms[0] =
        (struct graph_side){placement, algorithm, GRAPH_SYNC, .processors = processors};
    pair->forms[1] = pair->forms[0];
    pair->forms[1].form = GRAPH_ASYNC;
    pair->sides[0] = graph_side_of("synchronous", &pair->forms[0]);
    pair->sides[1] = graph_side_of("asynchronous", &pair->forms[1]);
}

static const char *processor_name(const struct trial *trial) {
    return trial_on_gpu(trial) ? "SMs" : "CPU threads";
}

/* The disk is too slow for more than single runs. */
static int sweep_processors(struct trial *trial, const struct placement *disk,
                            const struct placement *simulated) {
    static const char *const columns[] = {"synchronous", "asynchronous", NULL};
    struct table *table = result_table(trial->result, "disk, ms", columns);
    uint32_t all = trial->session->processors;
    for (uint32_t count = 1;; count = count * SWEEP_FACTOR < all ? count * SWEEP_FACTOR : all) {
        struct pair pair;
        char setting[NAME_BYTES];
        snprintf(setting, sizeof(setting), "simulated, %u %s", count, processor_name(trial));
        pair_up(&pair, simulated, GRAPH_BFS, count);
        TRY(measure_sides(trial, setting, pair.sides, COUNT_OF(pair.sides)));
        double *cells = result_row(trial->result, table, "%u %s", count, processor_name(trial));
        pair_up(&pair, disk, GRAPH_BFS, count);
        TRY(measure_once(&pair.sides[0], &cells[0]));
        TRY(measure_once(&pair.sides[1], &cells[1]));
        if (count == all)
            return 0;
    }
}

static int place_cold(struct graph_rig *rig, struct placement **disk,
                      struct placement **simulated) {
    TRY(graph_place(rig, GRAPH_KRONECKER, MEDIUM_DISK, BLOCK_BYTES, "path", disk));
    return graph_place(rig, GRAPH_KRONECKER, MEDIUM_SIMULATED, BLOCK_BYTES, "simulated", simulated);
}

static int measure_half(struct graph_rig *rig) {
    struct trial *trial = rig->trial;
    struct placement *disk = NULL, *simulated = NULL;
    TRY(place_cold(rig, &disk, &simulated));
    TRY(sweep_processors(trial, disk, simulated));

    uint32_t all = trial->session->processors, few = all * SIXTEENTHS / 16;
    struct pair pair;
    pair_up(&pair, disk, GRAPH_BFS, all);
    pair.forms[1].processors = few ? few : 1;
    result_note(trial->result, "processors", "synchronous on %u %s, asynchronous on %u", all,
                processor_name(trial), pair.forms[1].processors);
    TRY(measure_sides(trial, "disk", pair.sides, COUNT_OF(pair.sides)));
    trial->result->value =
        result_ratio(trial->result, "disk", "speed, asynchronous on few / synchronous on all",
                     pair.sides[0].series, pair.sides[1].series);
    return 0;
}

int measure_graph_half_sms(struct trial *trial) {
    TRY(trial_need_disk(trial));
    return graph_rig_run(trial, search_scales[trial->session->scale], GRAPH_KRONECKER, false,
                         measure_half);
}

static int measure_algorithms(struct graph_rig *rig) {
    struct result *result = rig->trial->result;
    struct placement *places[2];
    TRY(place_cold(rig, &places[0], &places[1]));
    for (uint32_t place = 0; place < COUNT_OF(places); place++)
        for (uint32_t algorithm = 0; algorithm < GRAPH_ALGORITHMS; algorithm++) {
            struct pair pair;
            char setting[NAME_BYTES];
            snprintf(setting, sizeof(setting), "%s, %s", place ? "simulated" : "disk",
                     algorithm_names[algorithm]);
            pair_up(&pair, places[place], algorithm, 0);
            TRY(measure_sides(rig->trial, setting, pair.sides, COUNT_OF(pair.sides)));
            const struct series *gain = result_ratio(result, setting, "speed-up",
                                                     pair.sides[0].series, pair.sides[1].series);
            if (!result->value || series_median(gain) < series_median(result->value))
                result->value = gain;
        }
    return 0;
}

int measure_graph_async(struct trial *trial) {
    TRY(trial_need_disk(trial));
    return graph_rig_run(trial, weighted_scales[trial->session->scale], GRAPH_KRONECKER, true,
                         measure_algorithms);
}
