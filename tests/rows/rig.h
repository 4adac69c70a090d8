/* A table in a store, beside a plain copy of what it should hold. */
#ifndef TESTS_ROWS_RIG_H
#define TESTS_ROWS_RIG_H

#include "headrace/rows.h"
#include "support/rig.h"

#define KIB 1024ULL
#define MIB (KIB * KIB)

typedef struct table_shape {
    uint64_t row_bytes;
    uint64_t row_count;
    uint64_t cache_bytes;
    uint32_t line_bytes;   /* 0 for hr_rows_line_bytes() */
    const char *simulated; /* a simulated drive's settings, or NULL */
} table_shape;

typedef struct rig {
    hr_context *context;
    hr_rows table;
    uint64_t row_count;
    uint64_t gpu_budget;
    const char *path;
    uint8_t *expected;
} rig;

/* Takes over `content`, from malloc(). NULL stands for the pattern. */
rig rig_open(table_shape shape, unsigned flags, void *content);

/* The same under a GPU budget that leaves `spare` bytes beside the queues and the cache, if not 0.
 */
#define RIG_TIGHT (128 * KIB)
rig rig_open_within(table_shape shape, uint64_t spare, unsigned flags, void *content);

/* Checks that the file holds what is expected. */
void rig_close(rig *test);

/* Pinned memory, filled with a byte that no result has throughout. It lasts until rig_close(). */
void *rig_buffer(rig *test, size_t bytes);

/* The table's own. */
hr_stats rig_stats(const rig *test);

/* Random ids of `type`, with repeats. With `from_end`, half of them are negative. */
hr_ids rig_ids(rig *test, uint64_t count, hr_type type, bool from_end);

/* Every `stride`-th row from the first, round and round the table, as HR_TYPE_I64. */
hr_ids rig_strided_ids(rig *test, uint64_t count, uint64_t stride);

uint64_t rig_row(const rig *test, hr_ids ids, uint64_t position);

/* As many ids as a table of that shape is quickly gathered with. */
uint64_t rig_id_count(table_shape shape);

/* Checks gathered rows, and that the byte after them is as rig_buffer() left it. */
void rig_assert_rows(const rig *test, hr_ids ids, const uint8_t *rows);

/* Gathers the rows, and checks them. */
void rig_gather(rig *test, hr_ids ids);

/* Writes rows that depend on `seed`, waits, and changes what is expected. */
void rig_scatter(rig *test, hr_ids ids, uint64_t seed);

/* Changes what is expected as an addition should: exact sums, rounded once. */
void rig_expect_added(rig *test, hr_ids ids, hr_type type, double scale, const void *from);

#endif
