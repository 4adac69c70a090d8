/* A user of one store, with a cache and a staging pool that are far smaller than the store. */
#ifndef TESTS_API_HAZARDS_RIG_H
#define TESTS_API_HAZARDS_RIG_H

#include "backend/rig.h"
#include "headrace/transfer.h"
#include "support/stores.h"

enum {
    ROW = 4096,
    ROWS = 200,
    STORE_BYTES = ROWS * ROW,
    FEW_ROWS = 16, /* enough for a transfer to bypass the cache */
    UNTOUCHED = 0xA5
};

typedef enum route {
    BY_ROWS,
    BY_TRANSFER,
    BY_STREAM,
    ROUTES
} route;

typedef struct user {
    hr_context *context;
    hr_store *store;
    int32_t *ids;    /* 0, 1, 2 and so on */
    uint8_t *buffer; /* pinned, and as large as the store */
} user;

/* The running test's store. */
extern test_store subject;

hr_options user_options(void);

/* All but the store. Whether or not it succeeds, user_end() cleans up. */
int user_begin(user *self, hr_options options);

/* Both that and the subject, or the test fails. `simulated` is as for store_open(). */
user user_of_subject(unsigned flags, const char *simulated);
int user_end(user *self);

/* Starts to move rows between the store and the same place in the buffer. A transfer's outcome
 * is left to the ticket, which is otherwise 0. */
int user_start(const user *self, route way, bool writes, uint32_t first, uint32_t count,
               hr_transfer_ticket *ticket);

/* Moves the first `count` rows, and waits. */
int user_read(const user *self, route way, uint32_t count);
int user_write(const user *self, route way, uint32_t count);

/* Whether those rows of the buffer hold what a new store does. */
bool user_has_pattern(const user *self, uint32_t first, uint32_t count);
void assert_user_reads(const user *self, route way, uint32_t count);

/* batches.c */
void a_batch_reports_a_failed_read_and_changes_nothing(void **state);
void a_batch_reports_a_lost_read_and_changes_nothing(void **state);
void a_batch_keeps_rows_whose_write_failed(void **state);
void a_batch_keeps_rows_whose_write_was_lost(void **state);
void every_batch_reports_rows_that_were_cut_off(void **state);

/* damage.c */
void cut_subject(uint32_t bytes); /* Truncates each of its files. */
void a_read_across_the_end_gives_the_true_count(void **state);
void truncation_gives_errors_and_never_wrong_bytes(void **state);
void a_silent_server_times_out_and_comes_back(void **state);
void a_full_disk_fails_the_flush_and_keeps_what_was_flushed(void **state);

/* process.c */
void a_forked_child_is_refused_and_the_parent_goes_on(void **state);
void another_process_reads_from_many_threads_and_exits_mid_way(void **state);
void a_sandbox_without_io_uring_or_o_direct_works(void **state);
#define BE_THE_OTHER_PROCESS "--be-the-other-process"
int be_the_other_process(const char *kind, const char *name);

/* pool_shortage.c */
void any_allocation_of_a_new_pool_may_fail(void **state);
void any_allocation_of_an_addition_may_fail(void **state);
void any_allocation_of_a_copy_may_fail(void **state);
void any_allocation_of_a_replacement_may_fail(void **state);
void any_allocation_of_upkeep_may_fail(void **state);
void any_allocation_for_a_remote_member_may_fail(void **state);

/* shortage.c */
void any_allocation_may_fail(void **state);
void descriptors_may_run_out(void **state);
void a_file_that_cannot_be_registered_is_read_by_the_engine(void **state);
void a_buffer_that_cannot_be_registered_whole_goes_in_pieces(void **state);

/* Calls `live` with 0, 1, 2 and so on, until the allocation that it refuses no longer comes. Each
 * life's status goes to `afterwards`, which may be NULL, and for which nothing is scarce. */
void refuse_each_allocation(int (*live)(long number), void (*afterwards)(int status));

/* The subject's pool lacks no member, and none is behind. */
void assert_healthy(void);

/* The subject holds what a new store does, and if it is a volume, is healthy. */
void assert_unspoilt(void);

#endif
