/* A gather that reads its misses by region gives what any other gives. Regions are made small. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "rig.h"
#include "rows/rows.h"

enum {
    SHIFT = 9
};

static int gather(rig *test, hr_ids ids, void *rows) {
    assert_ok(hr_rows_gather_by_region(test->table, ids, rows, NULL, SHIFT));
    return hr_sync(test->context, NULL);
}

static void assert_gathers(rig *test, hr_ids ids, size_t misalignment) {
    uint8_t *rows = rig_buffer(test, misalignment + ids.count * test->table.row_bytes + 1);
    assert_ok(gather(test, ids, rows + misalignment));
    rig_assert_rows(test, ids, rows + misalignment);
}

static void rows_of_any_size_are_gathered(void **state) {
    (void)state;
    static const table_shape shapes[] = {
        {8, 50000, 4 * KIB, 0, NULL},    {200, 3000, MIB, 0, "latency=20us,jitter=50us"},
        {512, 4000, 256 * KIB, 0, NULL}, {520, 2000, 64 * KIB, 1024, NULL},
        {515, 2000, 64 * KIB, 0, NULL},  {4096, 100, 9 * KIB, 4096, NULL},
        {20000, 40, MIB, 0, NULL},
    };
    for (size_t n = 0; n < sizeof shapes / sizeof *shapes; ++n) {
        rig test = rig_open(shapes[n], HR_READ | (n % 2 ? 0 : HR_RESIDENT), NULL);
        uint64_t count = rig_id_count(shapes[n]);
        assert_gathers(&test, rig_ids(&test, count, HR_TYPE_I32, n % 3), 0);
        assert_gathers(&test, rig_ids(&test, count, HR_TYPE_I64, !(n % 3)), 8);
        assert_gathers(&test, rig_ids(&test, 33, HR_TYPE_I64, false), 4);
        rig_close(&test);
    }
}

/* Such ids all fall to one block, whose list has no room for them. They fill several slices. */
static void ids_in_one_class_of_regions_are_gathered(void **state) {
    (void)state;
    rig test =
        rig_open((table_shape){128, 64 * KIB, 64 * KIB, 0, NULL}, HR_READ | HR_RESIDENT, NULL);
    uint64_t stride = (uint64_t)(HR_REGION_CLASSES << SHIFT) / 128;
    uint64_t count = test_on_gpu() ? test_scale(9000, 300000) : 2100;
    assert_gathers(&test, rig_strided_ids(&test, count, stride), 0);
    rig_close(&test);
}

static void a_row_that_starts_with_the_mark_is_kept(void **state) {
    (void)state;
    uint64_t(*rows)[64] = malloc(300 * sizeof *rows);
    pattern_fill(rows, 0, 300 * sizeof *rows);
    for (size_t i = 0; i < 300; i += 2)
        rows[i][0] = HR_LEFT_MARK;
    rig test = rig_open((table_shape){sizeof *rows, 300, MIB, 0, NULL}, HR_READ, rows);
    hr_ids ids = rig_strided_ids(&test, 300, 7);
    assert_gathers(&test, ids, 0);
    assert_gathers(&test, ids, 0);
    assert_int_equal(test_stats(test.context).bytes_read, 300 * sizeof *rows);
    rig_close(&test);
}

static void ids_can_be_replaced_by_their_rows(void **state) {
    (void)state;
    rig test = rig_open((table_shape){8, 50000, 64 * KIB, 0, NULL}, HR_READ, NULL);
    hr_ids ids = rig_strided_ids(&test, 200, 201);
    hr_ids copy = ids;
    void *both = memcpy(rig_buffer(&test, ids.count * 8 + 1), ids.data, ids.count * 8);
    copy.data = both;
    assert_ok(gather(&test, copy, both));
    rig_assert_rows(&test, ids, both);
    rig_close(&test);
}

static void each_id_counts_once_as_a_hit_or_a_miss(void **state) {
    (void)state;
    rig test = rig_open((table_shape){512, 1000, 4 * MIB, 0, NULL}, HR_READ | HR_RESIDENT, NULL);
    assert_gathers(&test, rig_strided_ids(&test, 400, 7), 0);
    assert_gathers(&test, rig_strided_ids(&test, 700, 7), 0);
    hr_stats stats = test_stats(test.context);
    assert_int_equal(stats.misses, 700);
    assert_int_equal(stats.hits, 400);
    rig_close(&test);
}

static void rows_changed_in_the_cache_are_seen(void **state) {
    (void)state;
    rig test = rig_open((table_shape){512, 600, 64 * KIB, 0, NULL}, HR_WRITE, NULL);
    hr_ids ids = rig_strided_ids(&test, test.row_count, 1);
    uint8_t *rows = rig_buffer(&test, ids.count * 512);
    pattern_fill(rows, 1ULL << 40, ids.count * 512);
    memcpy(test.expected, rows, ids.count * 512);
    assert_ok(hr_rows_scatter(test.table, ids, rows, NULL));
    assert_gathers(&test, rig_strided_ids(&test, test.row_count, 7), 0);
    rig_close(&test);
}

static void bad_ids_and_failed_reads_leave_zeros_and_no_mark(void **state) {
    (void)state;
    static const uint8_t zeros[100 * 512];
    for (int fails = 0; fails < 2; ++fails) {
        table_shape shape = {512, 100, MIB, 0, fails ? "fail_rate=1" : NULL};
        rig test = rig_open(shape, HR_READ, NULL);
        hr_ids ids = rig_strided_ids(&test, 100, 7);
        for (uint64_t i = 0; !fails && i < ids.count; ++i)
            ((int64_t *)ids.data)[i] += (int64_t)(i % 2 ? 100 : 1ULL << 55);
        uint64_t *rows = rig_buffer(&test, sizeof zeros);
        for (size_t i = 0; i < sizeof zeros / sizeof *rows; ++i)
            rows[i] = HR_LEFT_MARK;
        assert_int_equal(gather(&test, ids, rows), fails ? -EIO : -ERANGE);
        assert_memory_equal(rows, zeros, sizeof zeros);
        rig_close(&test);
    }
}

int run_region_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_of_any_size_are_gathered),
        cmocka_unit_test(ids_in_one_class_of_regions_are_gathered),
        cmocka_unit_test(a_row_that_starts_with_the_mark_is_kept),
        cmocka_unit_test(ids_can_be_replaced_by_their_rows),
        cmocka_unit_test(each_id_counts_once_as_a_hit_or_a_miss),
        cmocka_unit_test(rows_changed_in_the_cache_are_seen),
        cmocka_unit_test(bad_ids_and_failed_reads_leave_zeros_and_no_mark),
    };
    return cmocka_run_group_tests_name("regions", tests, NULL, NULL);
}
