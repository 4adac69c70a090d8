/* Rows hold small whole numbers, so every sum is exact in any order. */
#include "api/mix/callers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "api/mix/rig.h"
#include "headrace/rows.h"

enum {
    MAX_IDS = 200,
    MAX_LINES = 128, /* that one call touches, roughly */
    MAX_BAGS = 40,
    LARGEST_NUMBER = 100,
    MAX_PROCESSORS = 3,
    ALIGNMENT = 16,
    FLUSH_RARITY = 4,
    GUARD_BYTE = 0xA5
};

typedef struct mix_batch {
    int64_t ids[MAX_IDS];
    int64_t offsets[MAX_BAGS];
    double weights[MAX_IDS];
    _Alignas(ALIGNMENT) uint8_t data[];
} mix_batch;

/* One call's choices. */
typedef struct plan {
    hr_rows table;
    hr_ids ids;
    uint8_t *data;
    uint8_t *arrays[MAX_IDS]; /* what each id's row must hold */
} plan;

static uint32_t roll(mix_caller *self, uint64_t limit) {
    return (uint32_t)(pattern_word(self->dice++) % limit);
}

/* From 1 to `maximum`, and often far less. */
static uint32_t roll_size(mix_caller *self, uint64_t maximum) {
    return 1 + roll(self, roll(self, 2) ? maximum : 1 + maximum / ALIGNMENT);
}

static double roll_number(mix_caller *self, uint32_t largest) {
    return (double)roll(self, 2 * largest + 1) - largest;
}

static hr_type type_of(const mix_caller *self) {
    return self->number % 2 ? HR_TYPE_F64 : HR_TYPE_F32;
}

static size_t columns_of(const mix_caller *self) {
    return self->rig->arguments.zone_row_bytes /
           (type_of(self) == HR_TYPE_F64 ? sizeof(double) : sizeof(float));
}

static double load(const mix_caller *self, const void *array, size_t index) {
    return type_of(self) == HR_TYPE_F64 ? ((const double *)array)[index]
                                        : ((const float *)array)[index];
}

static void store(const mix_caller *self, void *array, size_t index, double value) {
    if (type_of(self) == HR_TYPE_F64)
        ((double *)array)[index] = value;
    else
        ((float *)array)[index] = (float)value;
}

static void store_integer(uint32_t type, void *array, size_t index, int64_t value) {
    if (type == HR_TYPE_I64)
        ((int64_t *)array)[index] = value;
    else
        ((int32_t *)array)[index] = (int32_t)value;
}

/* The most that one call moves. */
static size_t data_bytes(const mix_caller *self) {
    const mix_arguments *mix = &self->rig->arguments;
    return 2ULL * mix->zone_turns * mix->zone_row_bytes;
}

static uint32_t roll_count(mix_caller *self, uint64_t row_bytes, uint32_t line_bytes) {
    uint64_t maximum = MIN(data_bytes(self), (uint64_t)MAX_LINES * line_bytes) / row_bytes;
    return roll_size(self, MAX(MIN(maximum, MAX_IDS), 1));
}

static void begin_plan(mix_caller *self, plan *call, hr_rows table, uint32_t count) {
    call->table = table;
    call->ids =
        (hr_ids){self->batch->ids, count, roll(self, 2) ? HR_TYPE_I64 : HR_TYPE_I32, roll(self, 2)};
    call->data = self->batch->data + ALIGNMENT + roll(self, 2) * sizeof(double);
}

static void set_id(mix_caller *self, plan *call, uint32_t position, uint64_t row, uint8_t *array) {
    uint64_t rows = hr_store_size(call->table.store) / call->table.row_bytes;
    store_integer(call->ids.type, self->batch->ids, position,
                  (int64_t)(call->ids.from_end && roll(self, 2) ? row - rows : row));
    call->arrays[position] = array;
}

static uint64_t own_row(const mix_caller *self, uint32_t turn) {
    const mix_arguments *mix = &self->rig->arguments;
    return mix->zone_offset / mix->zone_row_bytes + (uint64_t)turn * MIX_ZONE_OWNERS + self->number;
}

/* Each of its rows once, or else random ones, perhaps from among only a few. */
static void plan_own(mix_caller *self, plan *call, bool all) {
    const mix_arguments *mix = &self->rig->arguments;
    uint32_t count =
        all ? mix->zone_turns
            : roll_count(self, mix->zone_row_bytes, self->rig->configuration->line_bytes);
    uint32_t first = roll(self, mix->zone_turns);
    uint32_t spread = roll_size(self, mix->zone_turns);
    begin_plan(self, call, (hr_rows){self->rig->work, mix->zone_row_bytes}, count);
    for (uint32_t i = 0; i < count; ++i) {
        uint32_t turn = (first + (all ? i : roll(self, spread))) % mix->zone_turns;
        set_id(self, call, i, own_row(self, turn), self->rows + (size_t)turn * mix->zone_row_bytes);
    }
}

/* Its own rows, or the read-only table's, in a size and for a buffer of any alignment. */
static void plan_reads(mix_caller *self, plan *call) {
    const mix_files *files = &self->rig->table_files;
    if (roll(self, 3)) {
        plan_own(self, call, false);
        return;
    }
    uint32_t line_bytes = (uint32_t)(files->bytes / MIX_TABLE_LINES);
    uint32_t row_bytes = roll_size(self, MIN(3ULL * line_bytes, data_bytes(self)));
    begin_plan(self, call, (hr_rows){files->stores[0], row_bytes},
               roll_count(self, row_bytes, line_bytes));
    call->data += roll(self, sizeof(double));
    for (uint32_t i = 0; i < call->ids.count; ++i) {
        uint64_t row = roll(self, files->bytes / row_bytes);
        set_id(self, call, i, row, files->array + row * row_bytes);
    }
}

/* The check may collect a refusal that a kernel asked for. The count of errors shows any other. */
static void finish(mix_caller *self, const char *name, int status) {
    if (!status && (status = hr_sync(self->rig->context, OWN_STREAM)) == -ERANGE)
        status = 0;
    if (status)
        snprintf(self->failure, sizeof self->failure, "%s gave %d: %s", name, status,
                 hr_last_error());
}

/* Makes every byte differ from the one expected, so that a call that does nothing shows. */
static void spoil(const mix_caller *self, const plan *call, size_t rows) {
    size_t bytes = rows * call->table.row_bytes;
    for (size_t i = 0; i < bytes; ++i)
        call->data[i] = (uint8_t)~self->expected[i];
    call->data[-1] = call->data[bytes] = GUARD_BYTE;
}

static void compare(mix_caller *self, const char *name, const plan *call, size_t rows) {
    size_t row_bytes = call->table.row_bytes;
    if (self->failure[0])
        return;
    if (call->data[-1] != GUARD_BYTE || call->data[rows * row_bytes] != GUARD_BYTE)
        snprintf(self->failure, sizeof self->failure, "%s wrote outside its buffer", name);
    if (memcmp(call->data, self->expected, rows * row_bytes) == 0)
        return;
    size_t at = 0;
    while (call->data[at] == self->expected[at])
        ++at;
    snprintf(self->failure, sizeof self->failure,
             "%s of %zu rows of %zu bytes: byte %zu of row %zu is %d, but %d in the array", name,
             rows, row_bytes, at % row_bytes, at / row_bytes, call->data[at], self->expected[at]);
}

static void gather(mix_caller *self, const plan *call, uint32_t processors) {
    const char *name = processors ? "hr_rows_gather_on" : "hr_rows_gather";
    for (size_t i = 0; i < call->ids.count; ++i)
        memcpy(self->expected + i * call->table.row_bytes, call->arrays[i], call->table.row_bytes);
    spoil(self, call, call->ids.count);
    finish(self, name,
           processors
               ? hr_rows_gather_on(call->table, call->ids, call->data, processors, OWN_STREAM)
               : hr_rows_gather(call->table, call->ids, call->data, OWN_STREAM));
    compare(self, name, call, call->ids.count);
}

static void call_gather(mix_caller *self, plan *call) {
    plan_reads(self, call);
    gather(self, call, 0);
}

static void call_gather_on(mix_caller *self, plan *call) {
    plan_reads(self, call);
    gather(self, call, 1 + roll(self, MAX_PROCESSORS));
}

static void call_prefetch(mix_caller *self, plan *call) {
    plan_reads(self, call);
    finish(self, "hr_rows_prefetch", hr_rows_prefetch(call->table, call->ids, OWN_STREAM));
}

static void invent_rows(mix_caller *self, const plan *call) {
    for (size_t i = 0, count = call->ids.count * columns_of(self); i < count; ++i)
        store(self, call->data, i, roll_number(self, LARGEST_NUMBER));
}

/* The first replaces the random bytes of all its rows with numbers. */
static void call_scatter(mix_caller *self, plan *call) {
    plan_own(self, call, !self->calls);
    invent_rows(self, call);
    for (size_t i = 0; i < call->ids.count; ++i)
        memcpy(call->arrays[i], call->data + i * call->table.row_bytes, call->table.row_bytes);
    finish(self, "hr_rows_scatter",
           hr_rows_scatter(call->table, call->ids, call->data, OWN_STREAM));
}

static void add_row(const mix_caller *self, void *to, double scale, const void *from) {
    for (size_t i = 0, count = columns_of(self); i < count; ++i)
        store(self, to, i, load(self, to, i) + scale * load(self, from, i));
}

static void call_add(mix_caller *self, plan *call) {
    double scale = roll(self, 2) ? 1 : -2;
    plan_own(self, call, false);
    invent_rows(self, call);
    for (size_t i = 0; i < call->ids.count; ++i)
        add_row(self, call->arrays[i], scale, call->data + i * call->table.row_bytes);
    finish(self, "hr_rows_add",
           hr_rows_add(call->table, call->ids, type_of(self), scale, call->data, OWN_STREAM));
}

static void call_bag(mix_caller *self, plan *call) {
    mix_batch *batch = self->batch;
    plan_own(self, call, false);
    hr_bags bags = HR_BAGS_INIT;
    bags.type = type_of(self);
    bags.count = roll_size(self, MIN(call->ids.count, MAX_BAGS));
    bags.offsets = batch->offsets;
    bags.weights = roll(self, 2) ? batch->weights : NULL;
    memset(self->expected, 0, bags.count * call->table.row_bytes);
    for (size_t bag = 0, i = 0; bag < bags.count; ++bag) {
        size_t left = call->ids.count - i;
        size_t length = bag + 1 < bags.count ? roll(self, 2 * left / (bags.count - bag) + 1) : left;
        store_integer(call->ids.type, batch->offsets, bag, (int64_t)i);
        for (size_t end = i + length; i < end; ++i) {
            double weight = bags.weights ? roll_number(self, 3) : 1;
            store(self, batch->weights, i, weight);
            add_row(self, self->expected + bag * call->table.row_bytes, weight, call->arrays[i]);
        }
    }
    spoil(self, call, bags.count);
    finish(self, "hr_rows_bag", hr_rows_bag(call->table, call->ids, &bags, call->data, OWN_STREAM));
    compare(self, "hr_rows_bag", call, bags.count);
}

/* The host's flush sends every dirty line to the RAM tier, and has that drained. */
static void call_flush(mix_caller *self, plan *call) {
    if (roll(self, (uint64_t)FLUSH_RARITY * self->rig->arguments.costly_rarity))
        call_gather(self, call);
    else
        finish(self, "hr_store_flush", hr_store_flush(self->rig->work, OWN_STREAM));
}

static void *make_calls(void *argument) {
    static void (*const kinds[])(mix_caller *, plan *) = {
        call_scatter, call_prefetch, call_gather, call_add, call_bag, call_flush, call_gather_on};
    const size_t count = sizeof kinds / sizeof *kinds;
    mix_caller *self = argument;
    plan call;
    do {
        kinds[self->calls < count ? self->calls : roll(self, count)](self, &call);
        ++self->calls;
    } while (!self->failure[0] &&
             (self->calls < count || !atomic_load_explicit(&self->stopping, memory_order_relaxed)));
    return NULL;
}

void mix_caller_create(mix_caller *self, const mix_rig *rig, uint32_t number) {
    const mix_arguments *mix = &rig->arguments;
    *self = (mix_caller){.rig = rig, .number = number, .dice = pattern_word(~mix->seed - number)};
    self->rows = malloc((size_t)mix->zone_turns * mix->zone_row_bytes);
    self->expected = malloc(data_bytes(self));
    assert_true(self->rows && self->expected);
    self->batch = test_buffer(rig->context, HR_MEMORY_PINNED,
                              sizeof(mix_batch) + data_bytes(self) + 3ULL * ALIGNMENT);
}

void mix_caller_destroy(mix_caller *self) {
    free(self->expected);
    free(self->rows);
}

void mix_caller_start(mix_caller *self) {
    atomic_store_explicit(&self->stopping, false, memory_order_relaxed);
    assert_int_equal(pthread_create(&self->thread, NULL, make_calls, self), 0);
}

void mix_caller_stop(mix_caller *self) {
    atomic_store_explicit(&self->stopping, true, memory_order_relaxed);
    pthread_join(self->thread, NULL);
}

void mix_caller_publish(const mix_caller *self) {
    const mix_arguments *mix = &self->rig->arguments;
    for (uint32_t turn = 0; turn < mix->zone_turns; ++turn)
        assert_ok(hr_memcpy(
            self->rig->context, mix->work_array + own_row(self, turn) * mix->zone_row_bytes,
            self->rows + (size_t)turn * mix->zone_row_bytes, mix->zone_row_bytes, NULL));
}

void mix_caller_gather_all(mix_caller *self) {
    plan call;
    plan_own(self, &call, true);
    gather(self, &call, 0);
    assert_string_equal(self->failure, "");
}
