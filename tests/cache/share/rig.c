#include "cache/share/rig.h"

#include "support/warp.h"

rig rig_open(rig_options options) {
    hr_options chosen = test_options();
    chosen.cache_bytes = options.cache_bytes ? options.cache_bytes : ROWS * ROW_BYTES / 2;
    chosen.timeout_ms = options.timeout_ms;
    rig bench = {.path = scratch_new_pattern_file((uint64_t)ROWS * ROW_BYTES),
                 .context = test_create(&chosen),
                 .step = &plain_step};
    bench.store =
        test_open_behind(bench.context, options.faults, bench.path,
                         HR_BUFFERED | (options.read_only ? HR_READ : HR_WRITE), LINE_BYTES);
    assert_ok(hr_share_create(bench.context, options.capacity ? options.capacity : ROWS, ROW_BYTES,
                              &bench.table));
    test_keep(bench.context, bench.table);
    bench.users = test_buffer(bench.context, HR_MEMORY_PINNED, (USERS + 1) * sizeof(user));
    return bench;
}

void rig_close(const rig *bench) {
    assert_ok(test_destroy(bench->context));
}

int rig_run(const rig *bench, step_arguments arguments) {
    arguments.result = &bench->users[USERS].result;
    int heard = test_run(bench->context, bench->step, 1, 1, &arguments);
    assert_int_equal(heard, arguments.call == STEP_STATE ? 0 : *arguments.result);
    return *arguments.result;
}

int rig_acquire(const rig *bench, user *who, uint64_t offset, uint64_t bytes,
                hr_share_access access) {
    return rig_run(bench, (step_arguments){.call = STEP_ACQUIRE,
                                           .table = bench->table,
                                           .view = hr_view_of(bench->store),
                                           .range = {offset, bytes, who->buffer},
                                           .access = access,
                                           .shared = &who->shared});
}

int rig_call(const rig *bench, user *who, step_call call) {
    return rig_run(bench, (step_arguments){.call = call, .shared = &who->shared});
}

uint8_t rig_cached(const rig *bench, uint64_t offset) {
    uint8_t *byte = bench->users[USERS].buffer;
    assert_ok(rig_run(bench, (step_arguments){.call = STEP_READ,
                                              .view = hr_view_of(bench->store),
                                              .range = {offset, 1, byte}}));
    return *byte;
}

/* Takes the crowd's additions off the file's rows, which must leave the pattern. */
static void check_additions(const char *path, uint64_t items, uint64_t rows) {
    static uint64_t words[ROWS * ROW_WORDS];
    read_file_range(path, 0, words, sizeof words);
    for (uint64_t item = 0; item < items; ++item)
        words[crowd_row(item, rows) * ROW_WORDS] -= crowd_writes(item);
    assert_pattern(words, 0, sizeof words);
}

crowd_totals rig_crowd(const hr_kernel *kernel, uint64_t rows) {
    rig bench = rig_open((rig_options){0});
    hr_context *context = bench.context;
    uint64_t items = test_scale(3001, 300007);
    /* On a GPU, a thread for each item: more than can run at once, and the last warp is partial. */
    uint64_t threads = test_on_gpu() ? items : (uint64_t)test_options().cpu_threads * WARP_SIZE;
    crowd_arguments arguments = {bench.table,
                                 hr_view_of(bench.store),
                                 items,
                                 rows,
                                 test_buffer(context, HR_MEMORY_DEVICE, threads * ROW_BYTES),
                                 test_buffer(context, HR_MEMORY_DEVICE, sizeof(crowd_totals))};
    assert_ok(test_run(context, kernel, items, 256, &arguments));
    crowd_totals totals;
    assert_ok(hr_memcpy(context, &totals, arguments.totals, sizeof totals, NULL));
    rig_close(&bench);
    assert_int_equal(totals.failures, 0);
    assert_int_equal(totals.wrong, 0);
    check_additions(bench.path, items, rows);
    return totals;
}

void rig_failing_crowd(const hr_kernel *kernel) {
    rig bench = rig_open((rig_options){.faults = "fail=1,fail_count=0,only=read,latency=2ms"});
    enum {
        THREADS = 6 * WARP_SIZE
    };
    uint64_t *buffers = test_buffer(bench.context, HR_MEMORY_DEVICE, (size_t)THREADS * ROW_BYTES);
    crowd_totals *totals = test_buffer(bench.context, HR_MEMORY_DEVICE, sizeof *totals);
    crowd_arguments arguments = {bench.table, hr_view_of(bench.store), THREADS, 1, buffers, totals};
    assert_int_equal(test_run(bench.context, kernel, THREADS, 32, &arguments), -EIO);
    crowd_totals got;
    assert_ok(hr_memcpy(bench.context, &got, totals, sizeof got, NULL));
    assert_int_equal(got.failures, THREADS + THREADS * 2 / 3);
    rig_close(&bench);
}
