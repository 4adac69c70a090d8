/* A large file's snapshot is durable at once, and its digest is finished later. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "disk.h"
#include "headrace/transfer.h"
#include "rig.h"

enum {
    UNSAMPLED = FILE_BYTES + 1000,
    SAMPLE_STRIDE = (LARGE_FILE_BYTES / 256 / 128 + 1) * 128,
    MAX_IMAGES = 40
};

/* Past the part that the rig compares. */
static void write_far(rig *test, uint64_t offset, uint64_t bytes) {
    char *data = malloc(bytes);
    pattern_fill(data, rig_draw(test, INT32_MAX), bytes);
    assert_ok(hr_store_write(test->store, offset, bytes, data, NULL));
    free(data);
}

static rig *large(void) {
    rig *test = rig_create(0, HR_OFF);
    assert_ok(hr_store_resize(test->store, LARGE_FILE_BYTES));
    return test;
}

static void take_and_change(rig *test) {
    assert_ok(rig_take(test));
    assert_ok(rig_change_rows(test));
    assert_ok(rig_change_range(test, 0, 1000));
}

static rig *with_two_pending(void) {
    disk_fail_long_reads(true);
    rig *test = large();
    take_and_change(test);
    take_and_change(test);
    assert_int_equal(rig_count_pending(test), 2);
    return test;
}

static void close_store(rig *test) {
    assert_ok(hr_close(test->store));
    test->store = NULL;
}

static void finish_in_next_writer(rig *test) {
    disk_fail_long_reads(false);
    rig_reopen(test);
    rig_await_digests(test);
}

static void assert_digests_are_right(rig *test) {
    rig_check_snapshots(test);
    flip_bit(test->path, UNSAMPLED);
    for (size_t i = 0; i < test->kept_count; ++i)
        assert_fails(rig_restore(test, i), -ESTALE, "another program");
}

static void taking_reads_little_and_the_digests_are_finished_beside_writes(void **state) {
    (void)state;
    rig *test = large();
    write_far(test, FILE_BYTES, LARGE_FILE_BYTES - FILE_BYTES);
    for (int i = 0; i < MAX_KEPT; ++i) {
        uint64_t count = 0;
        if (i == 1)
            assert_ok(hr_store_invalidate(test->store, NULL));
        bytes_read_since("/proc/thread-self/io", &count);
        assert_ok(rig_take(test));
        if (!i)
            assert_ok(rig_restore(test, 0));
        assert_in_range(bytes_read_since("/proc/thread-self/io", &count), 1, 2 << 20);
        assert_ok(rig_change_rows(test));
        for (uint64_t end = 2 << 20; end < LARGE_FILE_BYTES; end += 8 << 20)
            write_far(test, end - 1 - rig_draw(test, 5000), 5000); /* across the end of a step */
    }
    assert_ok(rig_delete(test, 2));
    rig_await_digests(test);
    assert_digests_are_right(test);
    rig_free(test);
}

static void pending_snapshots_outlast_a_close_a_move_and_a_deletion(void **state) {
    (void)state;
    rig *test = with_two_pending();
    rig_check_snapshots(test);
    rig_reopen(test);
    rig_check_snapshots(test);
    close_store(test);
    char moved[PATH_MAX / 2];
    char folder[PATH_MAX];
    snprintf(moved, sizeof moved, "%s.moved", test->path);
    snprintf(folder, sizeof folder, "%s.snapshots", moved);
    assert_int_equal(rename(test->path, moved) | rename(rig_log(test, ""), folder), 0);
    test->path = moved;
    rig_reopen(test);
    take_and_change(test);
    assert_ok(rig_delete(test, 2));
    rig_reopen(test);
    rig_check_snapshots(test);
    assert_int_equal(rig_count_pending(test), 2);
    finish_in_next_writer(test);
    assert_digests_are_right(test);
    rig_free(test);
}

static void a_write_or_a_lost_log_after_a_close_is_found_for_good(void **state) {
    (void)state;
    for (int loses_log = 0; loses_log < 2; ++loses_log) {
        rig *test = with_two_pending();
        take_and_change(test);
        write_far(test, UNSAMPLED, 1);
        close_store(test);
        if (loses_log)
            assert_int_equal(unlink(rig_log(test, "00000003.log")), 0);
        else /* Where times tell nothing, only a sample does. */
            flip_bit(test->path, rig_is_in_memory(test) ? 2 * SAMPLE_STRIDE : 2 * UNSAMPLED);
        disk_fail_long_reads(false);
        rig_reopen(test);
        assert_fails(rig_restore(test, 1), -ESTALE, "another program");
        take_and_change(test);
        assert_ok(rig_delete(test, 1));
        rig_reopen(test);
        assert_fails(rig_restore(test, 0), -ESTALE, "another program");
        assert_ok(rig_restore(test, 2));
        rig_check(test);
        rig_free(test);
    }
}

static void a_write_to_a_sample_is_found_before_and_after_the_digest_is_finished(void **state) {
    (void)state;
    disk_fail_long_reads(true);
    rig *test = large();
    assert_ok(rig_take(test));
    flip_bit(test->path, 5);
    assert_fails(rig_restore(test, 0), -ESTALE, "another program");
    finish_in_next_writer(test);
    assert_fails(rig_restore(test, 0), -ESTALE, "another program");
    rig_free(test);
}

typedef struct images {
    const char *path;
    char paths[MAX_IMAGES][PATH_MAX];
    size_t count;
} images;

static void cut_power(void *owner) {
    images *cuts = owner;
    if (cuts->count == MAX_IMAGES)
        return;
    snprintf(cuts->paths[cuts->count], PATH_MAX, "%s.image%zu", cuts->path, cuts->count);
    disk_write_image(cuts->paths[cuts->count],
                     cuts->count % 2 ? SURVIVES_FILE : SURVIVES_SOME_PARTS);
    ++cuts->count;
}

static void a_power_cut_before_the_digests_are_written_loses_no_snapshot(void **state) {
    (void)state;
    disk_fail_long_reads(true);
    rig *test = large();
    images *cuts = calloc(1, sizeof *cuts);
    cuts->path = test->path;
    disk_watch(test->path, cut_power, cuts);
    size_t promised_from[2];
    for (size_t i = 0; i < 2; ++i) {
        assert_ok(rig_take(test));
        promised_from[i] = cuts->count;
        assert_ok(rig_change_range(test, 500 * i, 9000));
    }
    finish_in_next_writer(test);
    close_store(test);
    disk_watch(NULL, NULL, NULL);
    assert_in_range(cuts->count, promised_from[1] + 4, MAX_IMAGES - 1);
    for (size_t image = promised_from[0]; image < cuts->count; ++image) {
        test->path = cuts->paths[image];
        test->kept_count = image < promised_from[1] ? 1 : 2;
        disk_fail_long_reads(true);
        rig_reopen(test);
        rig_check_snapshots(test);
        finish_in_next_writer(test);
        assert_digests_are_right(test);
        assert_int_equal(unlink(test->path), 0);
    }
    free(cuts);
    rig_free(test);
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(taking_reads_little_and_the_digests_are_finished_beside_writes),
    cmocka_unit_test(pending_snapshots_outlast_a_close_a_move_and_a_deletion),
    cmocka_unit_test(a_write_or_a_lost_log_after_a_close_is_found_for_good),
    cmocka_unit_test(a_write_to_a_sample_is_found_before_and_after_the_digest_is_finished),
    cmocka_unit_test(a_power_cut_before_the_digests_are_written_loses_no_snapshot),
};
TEST_GROUP("pending", tests);
