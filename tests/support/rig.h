/* What the suites' rigs are made of: a context that owns its buffers, and stores on scratch files.
 * Failures fail the test, so only its own thread may call these. */
#ifndef TESTS_SUPPORT_RIG_H
#define TESTS_SUPPORT_RIG_H

#include "support/device.h"

/* A context whose GPU budget leaves `spare` bytes beside its queues and its cache, or that has the
 * usual budget if `spare` is 0. Sets options->gpu_bytes to match. */
hr_context *test_create_within(hr_options *options, uint64_t spare);

/* test_open(), behind a simulated drive unless `simulated` is NULL. */
hr_store *test_open_behind(hr_context *context, const char *simulated, const char *path,
                           unsigned flags, uint32_t line_bytes);

/* test_alloc(), for memory that lasts until test_destroy(). */
void *test_buffer(hr_context *context, hr_memory kind, size_t bytes);

/* Gives the same life to anything else that hr_free() takes, and returns it. */
void *test_keep(hr_context *context, void *memory);

/* How many such buffers the context has, and freeing all but the first `kept`. */
size_t test_buffer_count(const hr_context *context);
void test_free_buffers(hr_context *context, size_t kept);

/* Frees the buffers, which nothing may be using, and returns hr_destroy()'s status. */
int test_destroy(hr_context *context);

/* The store's first bytes, gathered through the cache as one row. They come from malloc(). */
void *test_gather_start(hr_context *context, hr_store *store, uint64_t bytes);

/* Kills the process after so many seconds (20 on a GPU), unless alarm(0) comes first. */
void test_expect_no_hang(uint32_t seconds);

#endif
