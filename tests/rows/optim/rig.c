#include "rig.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static double quarters(uint64_t seed) {
    return ((double)(pattern_word(seed) % 17) - 8) / 4;
}

static hr_store *open_store(trainer *test, const char *name, const void *data, uint64_t row_bytes,
                            const char *simulated) {
    const trainer_shape *shape = &test->shape;
    const char *path = scratch_file(name, data, shape->rows * row_bytes);
    return test_open_behind(test->context, simulated, path, HR_WRITE | HR_BUFFERED,
                            shape->line_bytes ? shape->line_bytes
                                              : hr_rows_line_bytes(row_bytes, shape->cache_bytes));
}

static hr_context *create_context(const trainer_shape *shape) {
    hr_options options = test_options();
    options.cache_bytes = shape->cache_bytes;
    options.cpu_threads = shape->cpu_threads ? shape->cpu_threads : options.cpu_threads;
    return test_create_within(&options, shape->smallest_workspace ? 128 * KIB : 0);
}

void trainer_open(trainer *test, trainer_shape shape) {
    uint64_t elements = shape.rows * shape.columns;
    shape.cache_bytes = shape.cache_bytes ? shape.cache_bytes : 4 * KIB * KIB;
    *test =
        (trainer){.shape = shape,
                  .context = create_context(&shape),
                  .step = HR_STEP_INIT,
                  .weights = calloc(elements, sizeof(double)),
                  .moments = {calloc(elements, sizeof(double)), calloc(elements, sizeof(double))}};
    void *bytes = calloc(elements, 2 * sizeof(double));
    uint64_t state_bytes = hr_step_state_bytes(shape.optimizer, shape.type, shape.columns);
    if (state_bytes)
        test->step.state = open_store(test, "state", bytes, state_bytes, shape.state_simulated);
    for (uint64_t i = 0; i < elements; ++i)
        value_store(shape.type, bytes, i, test->weights[i] = quarters(i));
    test->table.row_bytes = shape.columns << HR_TYPE_SHIFT(shape.type);
    test->table.store = open_store(test, "table", bytes, test->table.row_bytes, NULL);
    free(bytes);
    test->step.optimizer = shape.optimizer;
    test->step.type = shape.type;
    test->step.count = trainer_buffer(test, sizeof(uint64_t));
    *test->step.count = 0;
    test->step.rate.value = 0.125;
    /* Otherwise a sum that should be 0 would move its row by a whole step. */
    test->step.epsilon = 0.25;
}

void trainer_close(trainer *test) {
    assert_ok(test_destroy(test->context));
    free(test->weights);
    free(test->moments[0]);
    free(test->moments[1]);
}

void *trainer_buffer(trainer *test, size_t bytes) {
    return memset(test_buffer(test->context, HR_MEMORY_PINNED, bytes), 0xFF, bytes);
}

static void *some_quarters(trainer *test, hr_type type, uint64_t count) {
    void *values = trainer_buffer(test, count << HR_TYPE_SHIFT(type));
    for (uint64_t i = 0; i < count; ++i)
        value_store(type, values, i, quarters(test_buffer_count(test->context) << 40 | i));
    return values;
}

static void cut_into_bags(trainer *test, hr_bags *bags, uint64_t count, int32_t first) {
    static const int32_t lengths[] = {0, 1, 70, 0, 3};
    int32_t *offsets = trainer_buffer(test, (count + 2) * sizeof *offsets);
    bags->count = 0;
    for (int32_t at = first; at <= (int32_t)count; at += lengths[bags->count++ % 5])
        offsets[bags->count] = at;
    bags->offsets = offsets;
}

hr_gradient trainer_batch(trainer *test, batch_kind kind, uint64_t count, hr_type type) {
    int32_t *ids = trainer_buffer(test, count * sizeof *ids);
    for (uint64_t i = 0; i < count; ++i) {
        uint64_t random = pattern_word(test_buffer_count(test->context) << 40 | i);
        ids[i] = (int32_t)(random >> 40 & 1 ? 3 : random % test->shape.rows);
    }
    hr_bags *bags = trainer_buffer(test, sizeof *bags);
    *bags = (hr_bags)HR_BAGS_INIT;
    bags->type = type;
    bags->count = kind == EQUAL_BAGS ? count / 4 : count;
    if (kind == WEIGHTED_BAGS) {
        cut_into_bags(test, bags, count, 2);
        bags->weights = some_quarters(test, type, count);
    } else if (kind == PADDED_MEANS) {
        cut_into_bags(test, bags, count, 0);
        bags->pooling = HR_POOLING_MEAN;
        bags->padded = true;
        bags->padding_id = ids[0] = ids[5] = ids[6] = 1;
    }
    hr_gradient gradient = {.ids = {ids, count, HR_TYPE_I32, false},
                            .bags = bags,
                            .rows = some_quarters(test, type, bags->count * test->shape.columns),
                            .columns = test->shape.columns};
    assert_ok(hr_gradient_scratch_bytes(test->table, gradient, &gradient.scratch_bytes));
    gradient.scratch = test_buffer(test->context, HR_MEMORY_DEVICE, gradient.scratch_bytes);
    void *litter = memset(malloc(gradient.scratch_bytes), 0xFF, gradient.scratch_bytes);
    assert_ok(hr_memcpy(test->context, gradient.scratch, litter, gradient.scratch_bytes, NULL));
    free(litter);
    return gradient;
}

static uint64_t start_of_bag(hr_gradient gradient, uint64_t bag) {
    const hr_bags *bags = gradient.bags;
    return bags->offsets && bag < bags->count ? (uint64_t)((const int32_t *)bags->offsets)[bag]
                                              : bag * gradient.ids.count / bags->count;
}

bool *reference_sums(const trainer *test, hr_gradient gradient, double scale, double *sums) {
    const hr_bags *bags = gradient.bags;
    const int32_t *ids = gradient.ids.data;
    bool *touched = calloc(test->shape.rows, sizeof *touched);
    for (uint64_t bag = 0; bag < bags->count; ++bag) {
        uint64_t start = start_of_bag(gradient, bag);
        uint64_t end = start_of_bag(gradient, bag + 1);
        double members = 0;
        for (uint64_t i = start; i < end; ++i)
            members += !bags->padded || ids[i] != bags->padding_id;
        for (uint64_t i = start; i < end; ++i) {
            if ((bags->padded && ids[i] == bags->padding_id) ||
                (uint64_t)ids[i] >= test->shape.rows)
                continue;
            double factor = (bags->weights ? value_load(bags->type, bags->weights, i) : 1) /
                            (bags->pooling == HR_POOLING_MEAN ? members : 1);
            touched[ids[i]] = true;
            for (uint64_t column = 0; column < gradient.columns; ++column)
                sums[(uint64_t)ids[i] * gradient.columns + column] +=
                    scale * factor *
                    value_load(bags->type, gradient.rows, bag * gradient.columns + column);
        }
    }
    return touched;
}

static double reference_direction(trainer *test, uint64_t at, double gradient, double mean_square) {
    const hr_step *step = &test->step;
    double *first = &test->moments[0][at];
    double *second = &test->moments[1][at];
    if (step->optimizer == HR_OPTIMIZER_SGD)
        return gradient;
    if (step->optimizer != HR_OPTIMIZER_ADAM) {
        *first += step->optimizer == HR_OPTIMIZER_ADAGRAD ? gradient * gradient : mean_square;
        return gradient / (sqrt(step->initial_sum + *first) + step->epsilon);
    }
    *first = step->beta1 * *first + (1 - step->beta1) * gradient;
    *second = step->beta2 * *second + (1 - step->beta2) * gradient * gradient;
    return *first / (sqrt(*second) + step->epsilon) *
           sqrt(1 - pow(step->beta2, (double)test->taken)) /
           (1 - pow(step->beta1, (double)test->taken));
}

void reference_step(trainer *test, hr_gradient gradient, double scale, double rate) {
    uint64_t columns = test->shape.columns;
    double *sums = calloc(test->shape.rows * columns, sizeof *sums);
    bool *touched = reference_sums(test, gradient, scale, sums);
    rate /= 1 + (double)test->taken++ * test->step.rate_decay;
    for (uint64_t row = 0; row < test->shape.rows; ++row) {
        double mean_square = 0;
        for (uint64_t at = row * columns; at < (row + 1) * columns; ++at)
            mean_square += sums[at] * sums[at] / (double)columns;
        for (uint64_t at = row * columns; touched[row] && at < (row + 1) * columns; ++at)
            test->weights[at] -= rate * reference_direction(test, at, sums[at], mean_square);
    }
    free(touched);
    free(sums);
}

int trainer_step(trainer *test, hr_gradient gradient) {
    assert_ok(hr_rows_step(test->table, gradient, &test->step, NULL));
    return hr_sync(test->context, NULL);
}

void *trainer_read(trainer *test, hr_store *store) {
    return test_gather_start(test->context, store, hr_store_size(store));
}

static void assert_near(const char *what, uint64_t at, double found, double expected,
                        hr_type type) {
    double gap = type == HR_TYPE_F16 ? 0x1p-10 : type == HR_TYPE_BF16 ? 0x1p-7 : 0;
    double noise = type == HR_TYPE_F64 ? 1e-12 : 2e-5;
    if (!(fabs(found - expected) <= (gap + noise) * fabs(expected) + noise))
        fail_msg("%s %zu is %.9g, not %.9g", what, (size_t)at, found, expected);
}

static void check_state(trainer *test) {
    hr_type type = HR_SUM_TYPE(test->shape.type);
    void *found = trainer_read(test, test->step.state);
    for (uint64_t at = 0; at < test->shape.rows * test->shape.columns; ++at) {
        bool pairs = test->step.optimizer == HR_OPTIMIZER_ADAM;
        uint64_t place = pairs                                          ? 2 * at
                         : test->step.optimizer == HR_OPTIMIZER_ADAGRAD ? at
                                                                        : at / test->shape.columns;
        for (uint32_t i = 0; i <= pairs; ++i)
            assert_near("state", place + i, value_load(type, found, place + i),
                        test->moments[i][at], type);
    }
    free(found);
}

void trainer_check(trainer *test) {
    void *found = trainer_read(test, test->table.store);
    for (uint64_t at = 0; at < test->shape.rows * test->shape.columns; ++at) {
        double weight = value_load(test->shape.type, found, at);
        assert_near("weight", at, weight, test->weights[at], test->shape.type);
        test->weights[at] = weight;
    }
    free(found);
    if (test->step.state)
        check_state(test);
    assert_int_equal(*test->step.count, test->taken);
}
