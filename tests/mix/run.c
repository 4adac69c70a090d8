#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "mix/rig.h"

enum {
    FIRST_STEPS = 2,
    FEWEST_STEPS = 4,
    MOST_STEPS = 512,
    LONG_RUN_FACTOR = 4, /* for the other configurations, in a long run */
    STUCK_SECONDS = 100,
    GPU_STUCK_SECONDS = 12,
    SECONDS_TO_ABORT = 5,
    MESSAGE_BYTES = 512
};

/* cudaStreamPerThread, which gives each launching thread a stream of its own. */
#define OWN_STREAM ((void *)2)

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

static uint64_t milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* Turns a hang into failed calls, which say where it was. If that fails too, the process ends. */
static void abort_calls(int number) {
    signal(number, SIG_DFL);
    alarm(SECONDS_TO_ABORT);
    hr_abort(run.rig.context); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe */
}

typedef struct launch {
    mix_arguments arguments;
    int status;
    char message[MESSAGE_BYTES];
} launch;

static void *launch_and_wait(void *argument) {
    launch *self = argument;
    hr_grid grid = run.rig.shape.grid;
    grid.stream = OWN_STREAM;
    self->status = hr_launch(run.rig.context, run.rig.shape.kernel, grid, &self->arguments);
    if (!self->status)
        self->status = hr_sync(run.rig.context, grid.stream);
    snprintf(self->message, sizeof self->message, "%s", self->status ? hr_last_error() : "");
    return NULL;
}

static void print_mismatch(const mix_mismatch *first) {
#define NAME(name) #name,
    static const char *const calls[] = {MIX_CALLS(NAME)};
    static const char *const faults[] = {[MIX_WRONG_STATUS] = "wrong status",
                                         [MIX_WRONG_BYTE] = "wrong byte",
                                         [MIX_BUFFER_OVERRUN] = "byte outside the buffer changed",
                                         [MIX_WRONG_SPAN] = "wrong span",
                                         [MIX_WRONG_TAG] = "tag collected twice or never given"};
    print_error("seed %" PRIu64 ", thread %u, step %u, %s: %s at offset %" PRIu64 ": got %" PRId64
                ", expected %" PRId64 "\n",
                run.seed, first->thread, first->step, calls[first->call], faults[first->fault],
                first->offset, first->got, first->expected);
}

/* Runs the rig's steps in one kernel, or in two at once, and gives the results so far. */
static mix_results run_round(bool two_kernels) {
    const mix_arguments *mix = &run.rig.arguments;
    launch launches[2] = {{.arguments = *mix}, {.arguments = *mix}};
    launches[1].arguments.first_thread = mix->thread_count / 2;
    signal(SIGALRM, abort_calls);
    alarm(run.target->options.device == HR_DEVICE_CPU ? STUCK_SECONDS : GPU_STUCK_SECONDS);
    pthread_t second;
    if (two_kernels)
        assert_int_equal(pthread_create(&second, NULL, launch_and_wait, &launches[1]), 0);
    launch_and_wait(&launches[0]);
    if (two_kernels)
        pthread_join(second, NULL);
    alarm(0);

    mix_results results;
    assert_ok(hr_memcpy(run.rig.context, &results, mix->results, sizeof results, NULL));
    if (results.first.fault)
        print_mismatch(&results.first);
    for (int i = 0; i < 2; ++i)
        if (launches[i].status && !(launches[i].status == -ERANGE && results.refusals))
            fail_msg("seed %" PRIu64 ": %s", run.seed, launches[i].message);
    assert_int_equal(results.first.fault, MIX_NO_FAULT);
    return results;
}

/* In a long run, the bulk configurations divide whatever the others have left to do. */
static uint64_t bulk_share(const mix_configuration *configuration) {
    uint64_t left = 1;
    while (++configuration < mix_configurations + mix_configuration_count)
        left += configuration->bulk;
    return run.wanted > run.operations ? (run.wanted - run.operations + left - 1) / left : 0;
}

static mix_results run_rounds(const mix_configuration *configuration) {
    mix_arguments *mix = &run.rig.arguments;
    bool unlimited = run.wanted && configuration->bulk;
    uint64_t factor = run.wanted ? LONG_RUN_FACTOR : 1;
    uint64_t operations = unlimited ? bulk_share(configuration) : factor * run.target->operations;
    uint64_t limit = factor * run.target->milliseconds;
    uint64_t all_steps = (operations - (operations > 0)) / mix->thread_count + 1;
    uint64_t start = milliseconds();
    for (mix->steps = FIRST_STEPS;;) {
        uint64_t before = milliseconds();
        mix_results results = run_round(configuration->two_kernels);
        uint64_t now = milliseconds();
        mix->first_step += mix->steps;
        if (mix->first_step >= all_steps ||
            (!unlimited && now - start >= limit && mix->first_step >= FEWEST_STEPS))
            return results;
        if (mix->steps < MOST_STEPS && now - before < limit / 4)
            mix->steps *= 2;
        if (mix->steps > all_steps - mix->first_step)
            mix->steps = (uint32_t)(all_steps - mix->first_step);
    }
}

static void agrees_with_the_array(void **state) {
    const mix_configuration *configuration = *state;
    mix_rig *rig = &run.rig;
    mix_rig_create(rig, run.target, configuration,
                   pattern_word(pattern_word(run.seed) + (configuration - mix_configurations)));
    uint64_t start = milliseconds();
    mix_results results = run_rounds(configuration);
    assert_ok(hr_drain(rig->context, NULL));
    hr_stats stats = test_stats(rig->context);
    print_message("%" PRIu64 " operations by %u threads in %" PRIu64 " ms: %" PRIu64
                  " hits, %" PRIu64 " misses, %" PRIu64 " merged, %" PRIu64 " host hits, %" PRIu64
                  " evictions, %" PRIu64 " write-backs, %" PRIu64 " commands, %" PRIu64
                  " by the service, %u kernels overlapped\n",
                  results.operations, rig->arguments.thread_count, milliseconds() - start,
                  stats.hits, stats.misses, stats.merged, stats.host_hits, stats.evictions,
                  stats.write_backs, stats.commands, stats.service_completions, results.overlaps);
    fflush(stdout);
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
