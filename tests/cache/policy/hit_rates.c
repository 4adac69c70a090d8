/* Prints the table of docs/policies.md: each policy's hit rate on generated traces. One CPU thread
 * replays them through the real cache, so every run gives the same numbers. */
#include <math.h>
#include <stdio.h>

#include "headrace/kernel.h"
#include "support/device.h"

enum {
    LINE_BYTES = 128,
    CACHE_LINES = 1024,
    CACHE_BYTES = CACHE_LINES * (LINE_BYTES + 24) + 256, /* with their metadata */
    STORE_LINES = 32 * CACHE_LINES,
    POPULAR_LINES = STORE_LINES / 2, /* Scans use the rest. */
    LOOP_LINES = CACHE_LINES * 5 / 4,
    BURST = 2 * CACHE_LINES,
    WINDOW = CACHE_LINES * 3 / 4,
    READS_PER_SHIFT = 4,
    READS = 100000
};

static uint32_t trace[READS];

/* Square roots are exact in IEEE arithmetic, where pow() differs between C libraries. */
static double rank_to_1(double rank) {
    return rank;
}

static double rank_to_3_quarters(double rank) {
    return sqrt(rank) * sqrt(sqrt(rank));
}

static void make_zipf(double (*power)(double)) {
    static const double scale = 1ULL << 40;
    static uint64_t ends[POPULAR_LINES];
    static uint32_t lines[POPULAR_LINES];
    uint64_t total = 0;
    for (uint32_t rank = 0; rank < POPULAR_LINES; ++rank) {
        ends[rank] = total += (uint64_t)(scale / power(rank + 1));
        uint32_t other = pattern_word(READS + rank) % (rank + 1); /* Popular lines lie anywhere. */
        lines[rank] = lines[other];
        lines[other] = rank;
    }
    for (uint32_t i = 0; i < READS; ++i) {
        uint64_t draw = pattern_word(i) % total;
        uint32_t rank = 0;
        for (uint32_t stride = POPULAR_LINES / 2; stride; stride /= 2)
            rank += ends[rank + stride - 1] <= draw ? stride : 0;
        trace[i] = lines[rank];
    }
}

static void steep_zipf(void) {
    make_zipf(rank_to_1);
}

static void flat_zipf(void) {
    make_zipf(rank_to_3_quarters);
}

static void loop(void) {
    for (uint32_t i = 0; i < READS; ++i)
        trace[i] = i % LOOP_LINES;
}

static void mixed(void) {
    steep_zipf();
    for (uint32_t i = 0, scanned = 0; i < READS; ++i)
        if (i / BURST % 2)
            trace[i] = POPULAR_LINES + scanned++ % (STORE_LINES - POPULAR_LINES);
}

static void drift(void) {
    for (uint32_t i = 0; i < READS; ++i)
        trace[i] = i / READS_PER_SHIFT + pattern_word(i) % WINDOW;
}

extern const hr_kernel replay;

HR_KERNEL(replay, hr_view) {
    for (uint32_t i = 0; i < READS; ++i) {
        uint8_t byte = 0;
        hr_load_u8(arguments, (uint64_t)trace[i] * LINE_BYTES, &byte);
    }
}

static double hit_percent(const char *path, hr_policy policy) {
    hr_options options = HR_OPTIONS_INIT;
    options.device = HR_DEVICE_CPU;
    options.cache_bytes = CACHE_BYTES;
    options.policy = policy;
    hr_context *context = test_create(&options);
    hr_view view = hr_view_of(test_open(context, path, HR_READ | HR_RESIDENT, LINE_BYTES));
    assert_ok(test_run(context, &replay, 1, 1, &view));
    hr_stats stats = test_stats(context);
    assert_int_equal(stats.cache_line_bytes, CACHE_LINES * LINE_BYTES);
    assert_int_equal(stats.hits + stats.misses, READS);
    assert_ok(hr_destroy(context));
    return 100.0 * (double)stats.hits / READS;
}

int main(void) {
    static const struct {
        const char *name;
        void (*make)(void);
    } traces[] = {{"Zipf 1.0", steep_zipf},
                  {"Zipf 0.75", flat_zipf},
                  {"Scan (loop)", loop},
                  {"Mixed", mixed},
                  {"Drift", drift}};
    const char *path = scratch_pattern_file("store", (uint64_t)STORE_LINES * LINE_BYTES);
    printf("| Generated trace | CLOCK | FIFO | LRU | S3-FIFO |\n|---|---:|---:|---:|---:|\n");
    for (size_t i = 0; i < sizeof traces / sizeof *traces; ++i) {
        traces[i].make();
        printf("| %s |", traces[i].name);
        for (hr_policy policy = HR_POLICY_CLOCK; policy <= HR_POLICY_S3FIFO; ++policy)
            printf(" %.1f%% |", hit_percent(path, policy));
        printf("\n");
    }
    return fflush(stdout) != 0;
}
