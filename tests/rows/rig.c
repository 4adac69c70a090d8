#include "rig.h"

#include <stdlib.h>
#include <string.h>

#include "values.h"

rig rig_open(table_shape shape, unsigned flags, void *content) {
    return rig_open_within(shape, 0, flags, content);
}

rig rig_open_within(table_shape shape, uint64_t spare, unsigned flags, void *content) {
    size_t bytes = shape.row_bytes * shape.row_count;
    rig test = {.row_count = shape.row_count, .expected = content ? content : malloc(bytes)};
    for (size_t i = 0; !content && i < bytes; ++i)
        test.expected[i] = pattern_byte(i);
    test.path = scratch_file("table", test.expected, bytes);
    hr_options options = test_options();
    options.cache_bytes = shape.cache_bytes;
    test.context = test_create_within(&options, spare);
    test.gpu_budget = options.gpu_bytes;
    if (!shape.line_bytes)
        shape.line_bytes = hr_rows_line_bytes(shape.row_bytes, shape.cache_bytes);
    test.table.store = test_open_behind(test.context, shape.simulated, test.path,
                                        flags | HR_BUFFERED, shape.line_bytes);
    test.table.row_bytes = shape.row_bytes;
    return test;
}

void rig_close(rig *test) {
    assert_ok(hr_sync(test->context, NULL));
    assert_ok(test_destroy(test->context));
    assert_file_is(test->path, test->expected, test->table.row_bytes * test->row_count);
    free(test->expected);
}

void *rig_buffer(rig *test, size_t bytes) {
    return memset(test_buffer(test->context, HR_MEMORY_PINNED, bytes), 0x55, bytes);
}

hr_stats rig_stats(const rig *test) {
    hr_stats stats;
    assert_ok(hr_store_get_stats(test->table.store, &stats, sizeof stats));
    return stats;
}

hr_ids rig_ids(rig *test, uint64_t count, hr_type type, bool from_end) {
    void *data = rig_buffer(test, count * sizeof(int64_t));
    uint64_t seed = count * test_buffer_count(test->context);
    for (uint64_t i = 0; i < count; ++i) {
        uint64_t random = pattern_word(seed + (i % 5 == 4 ? i - 3 : i));
        int64_t id =
            (int64_t)(random % test->row_count - (from_end && i % 2 ? test->row_count : 0));
        if (type == HR_TYPE_I32)
            ((int32_t *)data)[i] = (int32_t)id;
        else
            ((int64_t *)data)[i] = id;
    }
    return (hr_ids){data, count, type, from_end};
}

hr_ids rig_strided_ids(rig *test, uint64_t count, uint64_t stride) {
    int64_t *list = rig_buffer(test, count * sizeof *list);
    for (uint64_t i = 0; i < count; ++i)
        list[i] = (int64_t)(i * stride % test->row_count);
    return (hr_ids){list, count, HR_TYPE_I64, false};
}

uint64_t rig_row(const rig *test, hr_ids ids, uint64_t position) {
    int64_t id = ids.type == HR_TYPE_I32 ? ((const int32_t *)ids.data)[position]
                                         : ((const int64_t *)ids.data)[position];
    return (uint64_t)id + (id < 0 ? test->row_count : 0);
}

uint64_t rig_id_count(table_shape shape) {
    uint64_t maximum = test_scale(300, shape.cache_bytes < 256 * KIB ? 3000 : 100000);
    uint64_t fitting = test_scale(MIB / 4, 32 * MIB) / shape.row_bytes + 3;
    return fitting < maximum ? fitting : maximum;
}

void rig_assert_rows(const rig *test, hr_ids ids, const uint8_t *rows) {
    size_t row_bytes = test->table.row_bytes;
    for (uint64_t i = 0; i < ids.count; ++i)
        if (memcmp(rows + i * row_bytes, test->expected + rig_row(test, ids, i) * row_bytes,
                   row_bytes) != 0)
            fail_msg("rows of %zu bytes: number %zu differs", row_bytes, (size_t)i);
    assert_int_equal(rows[ids.count * row_bytes], 0x55);
}

void rig_gather(rig *test, hr_ids ids) {
    uint8_t *rows = rig_buffer(test, ids.count * test->table.row_bytes + 1);
    assert_ok(hr_rows_gather(test->table, ids, rows, NULL));
    assert_ok(hr_sync(test->context, NULL));
    rig_assert_rows(test, ids, rows);
}

void rig_scatter(rig *test, hr_ids ids, uint64_t seed) {
    size_t row_bytes = test->table.row_bytes;
    uint8_t *rows = rig_buffer(test, ids.count * row_bytes);
    pattern_fill(rows, seed << 40, ids.count * row_bytes);
    for (size_t i = 0; i < ids.count; ++i)
        memcpy(test->expected + rig_row(test, ids, i) * row_bytes, rows + i * row_bytes, row_bytes);
    assert_ok(hr_rows_scatter(test->table, ids, rows, NULL));
    assert_ok(hr_sync(test->context, NULL));
}

void rig_expect_added(rig *test, hr_ids ids, hr_type type, double scale, const void *from) {
    uint64_t columns = test->table.row_bytes >> HR_TYPE_SHIFT(type);
    double *sums = calloc(test->row_count * columns, sizeof *sums);
    for (uint64_t i = 0; i < ids.count * columns; ++i)
        sums[rig_row(test, ids, i / columns) * columns + i % columns] += value_load(type, from, i);
    for (uint64_t i = 0; i < test->row_count * columns; ++i)
        value_store(type, test->expected, i, value_load(type, test->expected, i) + scale * sums[i]);
    free(sums);
}
