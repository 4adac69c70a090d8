/* Cases that no real context reaches on demand, on state that the tests lay out themselves. */
#define HR_LANES_HEADER "support/warp_port.h"
#include "api/lanes/forged.h"

#include "headrace/lanes.h"
#include "support/device.h"

/* No wait here can end by its clock. */
#define hr_clock() 0ULL
#include "headrace/device.h"

enum {
    LINE_BYTES = 128,
    LAST_LANE = WARP_SIZE - 1,
    PATIENCE = 4 * HR_BACKLOG_PASSES
};

static void on_a_warp(void (*body)(const void *, hr_thread), void *state) {
    warp_run(body, &state, (hr_thread){0, 1}, WARP_SIZE, 1);
}

static void pin_and_release(const void *arguments, hr_thread lane) {
    hr_store_state *store = *(hr_store_state *const *)arguments + lane.index % 2;
    hr_cache_release(~0U, store, hr_cache_probe(~0U, store, 0, lane.index % 2 == 0), false);
}

/* Even lanes hit in one table, and odd ones want nothing of another, which lies as far before it as
 * an index can count. A cache of over 64 GiB with two line sizes can have such a pair. */
static void idle_lanes_leave_no_pin_in_another_table(void **state) {
    (void)state;
    hr_set set = {0};
    hr_line line = {HR_LINE_VALID, 0, 0};
    hr_counters counters = {0};
    char data[LINE_BYTES];
    hr_store_state stores[2] = {{.cache = {&set, &line, data, 1, 1, NULL, HR_POLICY_FIFO},
                                 .line_inverse = UINT64_MAX / LINE_BYTES,
                                 .line_bytes = LINE_BYTES,
                                 .counters = &counters}};
    set.fingerprints[0] = hr_key_fingerprint(&stores->cache, 0);
    stores[1] = stores[0];
    stores[1].cache.lines = (hr_line *)((uintptr_t)&line - (uint64_t)HR_NONE * sizeof line);
    on_a_warp(pin_and_release, stores);
    assert_int_equal(line.word, HR_LINE_VALID);
    assert_int_equal(counters.value[HR_COUNT_HITS], WARP_SIZE / 2);
}

typedef struct traffic {
    hr_state context;
    hr_store_state store;
    uint32_t given_up;
    uint32_t passed;
} traffic;

/* The last lane stands for other warps, which pass through the backlog one after another. */
static void wait_or_pass(const void *arguments, hr_thread lane) {
    traffic *shared = *(traffic *const *)arguments;
    hr_backlog *backlog = shared->context.backlogs;
    if (lane.index != LAST_LANE) {
        hr_command command = {&shared->store, NULL, 0, LINE_BYTES, 0, HR_COMMAND_READ};
        if (hr_wait_to_send(~0U >> 1, &command, 0) == HR_SEND_UNUSUAL)
            hr_atomic_bump32(&shared->given_up, 1, HR_RELAXED);
        return;
    }
    for (; shared->passed < PATIENCE && !hr_atomic_load32(&shared->given_up, HR_RELAXED);
         shared->passed += WARP_SIZE) {
        hr_atomic_bump32(&backlog->joined, WARP_SIZE, HR_RELAXED);
        hr_atomic_bump32(&backlog->left, WARP_SIZE, HR_RELAXED);
        warp_pause();
    }
    hr_atomic_store32(&shared->context.aborted, 1, HR_RELAXED);
}

/* The lanes need 31 slots of one word and 31 credits of one queue, and slow commands have some. */
static void a_warp_that_others_keep_passing_leaves_the_backlog(void **state) {
    (void)state;
    const struct {
        uint32_t slots, credits;
    } shortages[] = {{~0U >> 2, WARP_SIZE - 1}, {~0U, WARP_SIZE - 2}};
    for (size_t i = 0; i < sizeof shortages / sizeof *shortages; ++i) {
        uint32_t slots = shortages[i].slots;
        hr_queue queue = {.credits = shortages[i].credits, .depth = WARP_SIZE};
        traffic shared = {.context = {.queues = &queue,
                                      .engine_queues = hr_modulus_of(1),
                                      .staging_count = {WARP_SIZE},
                                      .free_slots = {{&slots, hr_modulus_of(1), 0}}},
                          .store.context = &shared.context};
        on_a_warp(wait_or_pass, &shared);
        assert_in_range(shared.passed, HR_BACKLOG_PASSES, PATIENCE - 1);
        assert_int_equal(shared.given_up, LAST_LANE);
        assert_int_equal(shared.context.backlogs->joined, shared.passed + LAST_LANE);
        assert_int_equal(shared.context.backlogs->left, shared.passed + LAST_LANE);
        assert_int_equal(slots, shortages[i].slots);
        assert_int_equal(queue.credits, shortages[i].credits);
    }
}

enum {
    RING_DEPTH = 2 * WARP_SIZE,
    FIRST_POSITION = 3 * RING_DEPTH - 5
};

static hr_nvme_command entry_of(uint32_t lane) {
    uint64_t first = 0x0102030405060708ULL * (lane + 1);
    return (hr_nvme_command){.header = lane + 1,
                             .namespace_id = 7,
                             .prp1 = first,
                             .prp2 = ~first,
                             .first_block = first / 3,
                             .more_blocks = lane + 100};
}

static void store_entries(const void *arguments, hr_thread lane) {
    hr_nvme_command entry = entry_of((uint32_t)lane.index);
    hr_entries_store(*(hr_queue *const *)arguments, FIRST_POSITION,
                     (uint64_t)entry.namespace_id << 32 | entry.header, entry.prp1, entry.prp2,
                     entry.first_block, entry.more_blocks);
}

static void a_whole_warp_stores_its_entries_across_the_end_of_a_ring(void **state) {
    (void)state;
    hr_nvme_command ring[RING_DEPTH], expected[RING_DEPTH];
    memset(ring, 0xEE, sizeof ring);
    memset(expected, 0xEE, sizeof expected);
    for (uint32_t lane = 0; lane < WARP_SIZE; ++lane)
        expected[(FIRST_POSITION + lane) % RING_DEPTH] = entry_of(lane);
    on_a_warp(store_entries, &(hr_queue){.commands = ring, .depth = RING_DEPTH});
    assert_memory_equal(ring, expected, sizeof ring);
}

int run_on_forged_state(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_whole_warp_stores_its_entries_across_the_end_of_a_ring),
        cmocka_unit_test(idle_lanes_leave_no_pin_in_another_table),
        cmocka_unit_test(a_warp_that_others_keep_passing_leaves_the_backlog)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
