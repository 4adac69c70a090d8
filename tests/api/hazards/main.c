/* What has gone wrong for users of similar libraries, on each kind of store and by each route.
 * test_hazards [PATTERN] runs the tests that match. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/hazards/rig.h"

#define ON(kind) (1U << (kind))
#define HAZARD(test, kinds)                                                                        \
    { #test, test, kinds }

enum {
    ALL = ON(STORE_KINDS) - 1,
    BUT_DRIVES = ALL & ~ON(STORE_NVME), /* tests/queue/nvme injects a drive's faults */
    WRITABLE = ALL & ~ON(STORE_RESIDENT),
    /* The others open and close as a direct store does. */
    LAYERS = ON(STORE_DIRECT) | ON(STORE_STRIPED) | ON(STORE_VOLUME) | ON(STORE_NBD),
    NAME_BYTES = 96
};

static const struct {
    const char *name;
    CMUnitTestFunction run;
    unsigned kinds;
} hazards[] = {
    HAZARD(a_read_across_the_end_gives_the_true_count, ALL),
    HAZARD(truncation_gives_errors_and_never_wrong_bytes, BUT_DRIVES),
    HAZARD(a_silent_server_times_out_and_comes_back, ON(STORE_NBD)),
    HAZARD(a_full_disk_fails_the_flush_and_keeps_what_was_flushed, LAYERS),
    HAZARD(a_batch_reports_a_failed_read_and_changes_nothing, WRITABLE),
    HAZARD(a_batch_reports_a_lost_read_and_changes_nothing, WRITABLE),
    HAZARD(a_batch_keeps_rows_whose_write_failed, WRITABLE),
    HAZARD(a_batch_keeps_rows_whose_write_was_lost, WRITABLE),
    HAZARD(every_batch_reports_rows_that_were_cut_off, WRITABLE &BUT_DRIVES),
    HAZARD(a_forked_child_is_refused_and_the_parent_goes_on, LAYERS | ON(STORE_NVME)),
    HAZARD(another_process_reads_from_many_threads_and_exits_mid_way, LAYERS),
    HAZARD(a_sandbox_without_io_uring_or_o_direct_works, LAYERS),
    HAZARD(any_allocation_may_fail, LAYERS & ~ON(STORE_DIRECT)),
    HAZARD(descriptors_may_run_out, LAYERS),
    HAZARD(any_allocation_of_a_new_pool_may_fail, ON(STORE_VOLUME)),
    HAZARD(any_allocation_of_an_addition_may_fail, ON(STORE_VOLUME)),
    HAZARD(any_allocation_of_a_copy_may_fail, ON(STORE_VOLUME)),
    HAZARD(any_allocation_of_a_replacement_may_fail, ON(STORE_VOLUME)),
    HAZARD(any_allocation_of_upkeep_may_fail, ON(STORE_VOLUME)),
    HAZARD(any_allocation_for_a_remote_member_may_fail, ON(STORE_VOLUME)),
    HAZARD(a_file_that_cannot_be_registered_is_read_by_the_engine, ON(STORE_RESIDENT)),
    HAZARD(a_buffer_that_cannot_be_registered_whole_goes_in_pieces, ON(STORE_BUFFERED)),
};

typedef struct trial {
    char name[NAME_BYTES];
    CMUnitTestFunction run;
    store_kind kind;
} trial;

static void run_trial(void **state) {
    const trial *self = *state;
    if (!store_kind_is_available(self->kind))
        skip();
    store_make(&subject, self->kind, STORE_BYTES);
    self->run(state);
}

static int remove_subject(void **state) {
    (void)state;
    store_remove(&subject);
    return 0;
}

int main(int count, char **words) {
    enum {
        HAZARDS = sizeof hazards / sizeof *hazards
    };
    static trial trials[HAZARDS * STORE_KINDS];
    static struct CMUnitTest tests[HAZARDS * STORE_KINDS];
    if (count == 4 && strcmp(words[1], BE_THE_OTHER_PROCESS) == 0)
        return be_the_other_process(words[2], words[3]);
    setvbuf(stdout, NULL, _IOLBF, 0);
    unsetenv("HEADRACE_TEST_SCRATCH_NVME"); /* Only the test controller is overwritten. */
    cmocka_set_test_filter(count > 1 ? words[1] : USUAL_TESTS);
    size_t used = 0;
    for (size_t i = 0; i < HAZARDS; ++i) {
        for (store_kind kind = 0; kind < STORE_KINDS; ++kind) {
            if (!(hazards[i].kinds & ON(kind)))
                continue;
            trial *one = &trials[used];
            *one = (trial){.run = hazards[i].run, .kind = kind};
            snprintf(one->name, NAME_BYTES, "%s, %s", hazards[i].name, store_kind_names[kind]);
            tests[used++] = (struct CMUnitTest){one->name, run_trial, NULL, remove_subject, one};
        }
    }
    return _cmocka_run_group_tests("hazards", tests, used, NULL, NULL) != 0;
}
