/* graph.busy: how busy a search keeps the disk, and where its time goes. */
#include <errno.h>
#include <string.h>

#include "baselines/uring.h"
#include "figures/figures.h"
#include "figures/graph_rig.h"

enum {
    SHUFFLE_STREAM = 1 << 18
};

static const uint32_t scales[SCALE_COUNT] = {20, 17, 13};

/* Reads every block of a graph's file once. */
struct disk_side {
    const struct sample *sample;
    struct uring_loop loop;
    uint32_t *ids;
    bool ascending;
    uint64_t draws;
};

static int run_disk(void *state, struct timer *timer) {
    struct disk_side *side = state;
    uint32_t *ids = side->ids;
    char *buffer = side->loop.buffer;
    for (uint32_t i = 0; i < side->loop.count; i++) { /* Fisher and Yates, from the inside out */
        uint64_t other = side->ascending ? i : random_word(SHUFFLE_STREAM, side->draws++) % (i + 1);
        ids[i] = ids[other];
        ids[other] = i;
    }
    memset(buffer, 0, (size_t)side->loop.count * BLOCK_BYTES);
    TRY(uring_run(&side->loop, timer));
    for (size_t i = 0; i < side->loop.count; i++)
        if (memcmp(buffer + i * BLOCK_BYTES,
                   (const char *)side->sample->words + (size_t)ids[i] * BLOCK_BYTES, BLOCK_BYTES))
            return hr_set_error(-EBADMSG, "block %u arrived wrong", ids[i]);
    return 0;
}

static struct side disk_side_of(const char *name, struct disk_side *side) {
    return (struct side){name, run_disk, side, side->loop.count * 1e-3, .unit = "k reads/s"};
}

static int tune_disk(struct trial *trial, const struct sample *sample, struct disk_side *best) {
    static const char *const columns[] = {"rate", NULL};
    static const uint32_t shapes[][2] = {{1, 64},   {1, 128}, {1, 256}, {1, 1024},
                                         {1, 4096}, {2, 256}, {4, 256}, {8, 256}};
    struct disk_side side = {.sample = sample,
                             .loop = {.file = &sample->on_disk,
                                      .count = (uint32_t)(sample->on_disk.bytes / BLOCK_BYTES)}};
    TRY(trial_host_alloc(trial, side.loop.count * sizeof(uint32_t), &side.ids));
    TRY(trial_host_alloc(trial, sample->on_disk.bytes, &side.loop.buffer));
    side.loop.ids = side.ids;
    struct table *table = result_table(trial->result, "io_uring sweep", columns);
    double best_rate = 0;
    for (uint32_t i = 0; i < COUNT_OF(shapes); i++) {
        side.loop.threads = shapes[i][0];
        side.loop.depth = shapes[i][1];
        struct side candidate = disk_side_of("io_uring", &side);
        double *rate =
            result_row(trial->result, table, "%u x depth %u", shapes[i][0], shapes[i][1]);
        TRY(measure_once(&candidate, rate));
        if (!i || *rate > best_rate) {
            best_rate = *rate;
            *best = side;
        }
    }
    result_note(trial->result, "io_uring", "%u x depth %u", best->loop.threads, best->loop.depth);
    return 0;
}

enum {
    PLAIN,
    WARM,
    COLD_SYNC,
    COLD_ASYNC,
    GRAPH_SIDES,
    RANDOM_READS = GRAPH_SIDES,
    ASCENDING_READS,
    ALL_SIDES
};

static int measure_kind(struct graph_rig *rig, enum graph_kind kind) {
    struct trial *trial = rig->trial;
    struct result *result = trial->result;
    const char *name = graph_names[kind];
    bool is_figure = kind == GRAPH_KRONECKER;
    struct placement *warm = NULL, *cold = NULL;
    TRY(graph_place(rig, kind, MEDIUM_CACHE, BLOCK_BYTES, NULL, &warm));
    TRY(graph_place(rig, kind, MEDIUM_DISK, BLOCK_BYTES, is_figure ? "path" : NULL, &cold));
    struct graph_side forms[GRAPH_SIDES] = {{warm, GRAPH_BFS, .form = GRAPH_PLAIN},
                                            {warm, GRAPH_BFS, .form = GRAPH_SYNC},
                                            {cold, GRAPH_BFS, .form = GRAPH_SYNC},
                                            {cold, GRAPH_BFS, .form = GRAPH_ASYNC}};
    struct side sides[ALL_SIDES] = {graph_side_of("plain memory", &forms[PLAIN]),
                                    graph_side_of("warm cache", &forms[WARM]),
                                    graph_side_of("cold, synchronous", &forms[COLD_SYNC]),
                                    graph_side_of("cold, asynchronous", &forms[COLD_ASYNC])};
    if (!is_figure)
        return measure_sides(trial, name, sides, GRAPH_SIDES);

    struct disk_side random = {0};
    TRY(tune_disk(trial, cold->sample, &random));
    struct disk_side ascending = random;
    ascending.ascending = true;
    sides[RANDOM_READS] = disk_side_of("io_uring, random", &random);
    sides[ASCENDING_READS] = disk_side_of("io_uring, ascending", &ascending);
    TRY(measure_sides(trial, name, sides, ALL_SIDES));
    struct series *rate = result_series(result, name, "the search's reads", "k reads/s");
    for (; rate->runs < forms[COLD_ASYNC].runs; rate->runs++)
        rate->values[rate->runs] = forms[COLD_ASYNC].reads_per_second[rate->runs] * 1e-3;
    result->value = result_ratio(result, name, "search / random", rate, sides[RANDOM_READS].series);
    result_ratio(result, name, "search / ascending", rate, sides[ASCENDING_READS].series);
    return 0;
}

static int measure(struct graph_rig *rig) {
    for (uint32_t kind = 0; kind < GRAPH_KINDS; kind++)
        TRY(measure_kind(rig, kind));
    return 0;
}

int measure_graph_busy(struct trial *trial) {
    TRY(uring_need(trial));
    TRY(trial_need_disk(trial));
    return graph_rig_run(trial, scales[trial->session->scale], GRAPH_UNIFORM, false, measure);
}
