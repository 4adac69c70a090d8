/* Servers that lack something, limit something, or fail. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fixture.h"

static void a_read_only_export_is_not_opened_for_writing(void **state) {
    (void)state;
    begin();
    server_start(&remote, "--readonly", "file", disk);
    assert_refused(server_uri(&remote, NULL, ""), HR_WRITE, -EROFS, "read-only");
    assert_opens(server_uri(&remote, NULL, ""), HR_READ, HR_PATH_NBD, "NBD");
}

static void small_writes_to_one_block_all_land(void **state) {
    (void)state;
    enum {
        COUNT = 200,
        BYTES = 129,
        START = BLOCK - 50
    };
    begin();
    server_start(&remote, "--filter=blocksize-policy", "file", disk, "blocksize-minimum=4096",
                 "blocksize-maximum=8192", "blocksize-error-policy=error");
    connect_store(HR_WRITE, "");
    assert_contains(store->explanation, "blocks of 4096 bytes");
    static job jobs[COUNT];
    static char data[COUNT][BYTES];
    for (int i = 0; i < COUNT; ++i) {
        job_init(&jobs[i], HR_IO_WRITE, START + i * BYTES, BYTES, memset(data[i], i, BYTES));
        job_start(store, &jobs[i], rig_executor);
    }
    for (int i = 0; i < COUNT; ++i)
        assert_int_equal(job_wait(&jobs[i], rig_executor), 0);
    for (int i = 0; i < COUNT; ++i)
        assert_true(disk_holds(START + i * BYTES, BYTES, i));
    assert_reads(store, 0, START);
    assert_reads(store, START + COUNT * BYTES, BLOCK);

    assert_int_equal(fill(MIB - 1, MIB - BLOCK, 7), 0);
    assert_true(disk_holds(MIB - 1, MIB - BLOCK, 7));
    assert_reads(store, MIB - BLOCK, BLOCK - 1);
    assert_reads(store, 2 * MIB - BLOCK - 1, BLOCK + 1);
}

static void offsets_pass_32_bits(void **state) {
    (void)state;
    const uint64_t far = 5ULL << 40;
    begin();
    server_start(&remote, "memory", "8T");
    connect_store(HR_WRITE, "");
    assert_int_equal(store->bytes, 8ULL << 40);
    assert_int_equal(write_pattern(store, far + 1, BLOCK), 0);
    assert_reads(store, far + 1, BLOCK);
    assert_filled(0, BLOCK, 0);
}

static void writing_without_flush_takes_consent(void **state) {
    (void)state;
    begin();
    start_scripted("", "can_flush=exit 3");
    assert_refused(server_uri(&remote, NULL, ""), HR_WRITE, -ENOTSUP, "x-write-through=true");
    connect_store(HR_WRITE, "x-write-through=true");
    assert_contains(store->explanation, "taken to be durable");
    assert_int_equal(fill(0, BLOCK, 1), 0);
    assert_int_equal(flush(), 0);
    assert_true(disk_holds(0, BLOCK, 1));
}

static void forces_each_write_where_there_is_no_flush(void **state) {
    (void)state;
    begin();
    start_scripted("[ \"$5\" = fua ] || exit 1", "can_fua=echo native");
    connect_store(HR_WRITE, "");
    assert_contains(store->explanation, "forced");
    assert_int_equal(fill(0, BLOCK, 1), 0);
    assert_int_equal(flush(), 0);
    assert_true(disk_holds(0, BLOCK, 1));
}

static void passes_errors_on_and_goes_on(void **state) {
    (void)state;
    begin();
    const char *trigger = scratch_file("failing", "", 0);
    server_start(&remote, "--filter=error", "file", disk, "error-rate=1", "error-pwrite=ENOSPC",
                 text("error-file=%s", trigger));
    connect_store(HR_WRITE, "");
    assert_int_equal(try_read(0), -EIO);
    assert_int_equal(fill(0, BLOCK, 1), -ENOSPC);
    unlink(trigger);
    assert_reads(store, 0, BLOCK);
    assert_int_equal(fill(0, BLOCK, 2), 0);
    assert_int_equal(flush(), 0);
    assert_true(disk_holds(0, BLOCK, 2));
}

/* A pool takes -ENOMEM for this host's fault, and would not go on without such a member. */
static void a_server_that_lacks_memory_is_not_taken_for_the_host(void **state) {
    (void)state;
    begin();
    const char *trigger = scratch_path("short-of-memory");
    server_start(&remote, "--filter=error", "file", disk, "error-rate=1", "error=ENOMEM",
                 text("error-file=%s", trigger));
    connect_store(HR_WRITE, "");
    scratch_file("short-of-memory", "", 0);
    assert_int_equal(try_read(0), -EREMOTEIO);
    assert_int_equal(fill(0, BLOCK, 1), -EREMOTEIO);
}

static void a_failed_flush_is_never_forgotten(void **state) {
    (void)state;
    begin();
    scratch_file("fail-once", "", 0);
    start_scripted("", "flush=if rm fail-once 2>/dev/null; then echo ENOSPC >&2; exit 1; fi");
    connect_store(HR_WRITE, PATIENT);
    assert_int_equal(fill(0, BLOCK, 1), 0);
    assert_int_equal(flush(), -ENOSPC);
    assert_int_equal(fill(0, BLOCK, 2), 0);
    assert_int_equal(flush(), -ENOSPC);
    assert_contains(diagnosis(), "failed a flush");
    assert_filled(0, BLOCK, 2);
    server_kill(&remote);
    start_scripted("", "flush=true");
    assert_int_equal(try_read(0), -EIO);
}

static void the_first_flush_covers_what_an_earlier_writer_left(void **state) {
    (void)state;
    begin();
    server_start(&remote, "--filter=cache", "file", disk);
    connect_store(HR_WRITE, "");
    assert_int_equal(fill(0, BLOCK, 1), 0);
    connect_store(HR_WRITE, "");
    assert_false(disk_holds(0, BLOCK, 1));
    assert_int_equal(flush(), 0);
    assert_true(disk_holds(0, BLOCK, 1));
}

static const struct CMUnitTest tests[] = {
    nbd_test(a_read_only_export_is_not_opened_for_writing),
    nbd_test(small_writes_to_one_block_all_land),
    nbd_test(offsets_pass_32_bits),
    nbd_test(writing_without_flush_takes_consent),
    nbd_test(forces_each_write_where_there_is_no_flush),
    nbd_test(passes_errors_on_and_goes_on),
    nbd_test(a_server_that_lacks_memory_is_not_taken_for_the_host),
    nbd_test(a_failed_flush_is_never_forgotten),
    nbd_test(the_first_flush_covers_what_an_earlier_writer_left),
};
TEST_GROUP("servers", tests);
