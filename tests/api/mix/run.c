#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/mix/rounds.h"

enum {
    LONG_RUN_FACTOR = 4 /* for the other configurations, in a long run */
};

static struct {
    const mix_target *target;
    uint64_t seed;
    uint64_t wanted; /* operations in all, or 0 */
    uint64_t operations;
    uint64_t evictions;
    uint64_t host_hits;
    uint32_t calls;
    mix_rig rig;
} run;

/* In a long run, the bulk configurations divide whatever the others have left to do. */
static uint64_t bulk_share(const mix_configuration *configuration) {
    uint64_t left = 1;
    while (++configuration < mix_configurations + mix_configuration_count)
        left += configuration->bulk;
    return run.wanted > run.operations ? (run.wanted - run.operations + left - 1) / left : 0;
}

static mix_quota quota_of(const mix_configuration *configuration) {
    bool unlimited = run.wanted && configuration->bulk;
    uint64_t factor = run.wanted ? LONG_RUN_FACTOR : 1;
    return (mix_quota){unlimited ? bulk_share(configuration) : factor * run.target->operations,
                       factor * run.target->milliseconds, unlimited};
}

static hr_stats work_stats(const mix_rig *rig) {
    hr_stats stats;
    assert_ok(hr_store_get_stats(rig->work, &stats, sizeof stats));
    return stats;
}

/* Of a file that fits, the row tier holds only what lists have written. Of one that does not, it
 * must have served what the drive otherwise would. A miss without a command has gone by list. */
static void assert_ram_was_used(mix_rig *rig) {
    hr_stats before = work_stats(rig);
    assert_true(before.ram_bytes && before.ram_hits);
    assert_true(before.disk_bytes || !rig->work_files.cold);
    assert_ok(hr_store_flush(rig->work, NULL));
    before = work_stats(rig);
    for (uint32_t i = 0; i < 2 * MIX_CALLERS; ++i)
        mix_caller_gather_all(&rig->callers[i / 2]);
    hr_stats after = work_stats(rig);
    assert_true(after.commands - before.commands < after.misses - before.misses);
}

static void agrees_with_the_array(void **state) {
    const mix_configuration *configuration = *state;
    mix_rig *rig = &run.rig;
    mix_rig_create(rig, run.target, configuration, run.seed);
    uint64_t start = mix_milliseconds();
    mix_results results = mix_run_rounds(rig, quota_of(configuration));
    assert_ok(hr_drain(rig->context, NULL));
    hr_stats stats = test_stats(rig->context);
    print_message("%" PRIu64 " operations by %u threads in %" PRIu64 " ms: %" PRIu64
                  " hits, %" PRIu64 " misses, %" PRIu64 " merged, %" PRIu64 " host hits, %" PRIu64
                  " evictions, %" PRIu64 " write-backs, %" PRIu64 " commands, %" PRIu64
                  " by the service, %u kernels overlapped\n",
                  results.operations, rig->arguments.thread_count, mix_milliseconds() - start,
                  stats.hits, stats.misses, stats.merged, stats.host_hits, stats.evictions,
                  stats.write_backs, stats.commands, stats.service_completions, results.overlaps);
    print_message("%" PRIu64 " calls on rows; %" PRIu64 " hits in RAM, where %" PRIu64
                  " KiB of rows are kept\n",
                  rig->callers[0].calls + rig->callers[1].calls, stats.ram_hits,
                  stats.ram_bytes >> 10);
    fflush(stdout);
    if (configuration->store == MIX_PLAIN || configuration->store == MIX_TOO_LARGE)
        assert_ram_was_used(rig);
    mix_rig_compare(rig);
    assert_int_equal(stats.errors, results.refusals);
    assert_int_equal(stats.timeouts, 0);
    run.operations += results.operations;
    run.evictions += stats.evictions;
    run.host_hits += stats.host_hits;
    run.calls |= results.calls;
}

static int destroy_rig(void **state) {
    (void)state;
    int status = mix_rig_destroy(&run.rig);
    if (status)
        print_error("%s\n", hr_last_error());
    return status;
}

static void the_mix_left_nothing_out(void **state) {
    (void)state;
    print_message("%" PRIu64 " operations in all, seed %" PRIu64 "\n", run.operations, run.seed);
    assert_int_equal(run.calls, (1U << MIX_CALL_COUNT) - 1);
    assert_true(run.evictions && run.host_hits);
    assert_true(run.operations >= run.wanted);
}

static uint64_t number_from(const char *variable, uint64_t usual) {
    const char *text = getenv(variable);
    uint64_t number = usual;
    if (text)
        assert_ok(hr_parse_size(text, &number));
    return number;
}

int mix_run(const mix_target *target) {
    run.target = target;
    run.seed = number_from("HEADRACE_TEST_SEED", 1);
    run.wanted = number_from("HEADRACE_TEST_OPERATIONS", 0);
    const char *filter = getenv("HEADRACE_TEST_FILTER");
    if (filter)
        cmocka_set_test_filter(filter);
    print_message("seed %" PRIu64 "\n", run.seed);

    size_t count = mix_configuration_count;
    struct CMUnitTest *tests = calloc(count + 1, sizeof *tests);
    assert_non_null(tests);
    for (size_t i = 0; i < count; ++i)
        tests[i] = (struct CMUnitTest){mix_configurations[i].name, agrees_with_the_array, NULL,
                                       destroy_rig, (void *)&mix_configurations[i]};
    tests[count] = (struct CMUnitTest)cmocka_unit_test(the_mix_left_nothing_out);
    int failures = _cmocka_run_group_tests(target->name, tests, count + 1, NULL, NULL);
    free(tests);
    return failures;
}
