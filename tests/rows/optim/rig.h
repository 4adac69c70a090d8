/* A table and its optimiser's state, beside a reference that trains a copy in plain doubles. */
#ifndef TESTS_ROWS_OPTIM_RIG_H
#define TESTS_ROWS_OPTIM_RIG_H

#include "headrace/optim.h"
#include "rows/values.h"
#include "support/rig.h"

#define KIB 1024ULL

typedef struct trainer_shape {
    hr_optimizer optimizer;
    hr_type type;
    uint64_t rows;
    uint64_t columns;
    uint64_t cache_bytes;        /* 0 for room to spare */
    uint32_t line_bytes;         /* of both stores; 0 for hr_rows_line_bytes() */
    const char *state_simulated; /* a simulated drive's settings, or NULL */
    uint32_t cpu_threads;        /* 0 for the usual */
    bool smallest_workspace;
} trainer_shape;

typedef struct trainer {
    trainer_shape shape;
    hr_context *context;
    hr_rows table;
    hr_step step;
    double *weights;
    double *moments[2]; /* s or m, and v, each with a place for every weight */
    uint64_t taken;
} trainer;

typedef enum batch_kind {
    GATHERED,
    EQUAL_BAGS,
    WEIGHTED_BAGS, /* with offsets, the first of which is not 0 */
    PADDED_MEANS,
    BATCH_KINDS
} batch_kind;

void trainer_open(trainer *test, trainer_shape shape);
void trainer_close(trainer *test);

/* Pinned memory that is not zeroed. It lasts until trainer_close(). */
void *trainer_buffer(trainer *test, size_t bytes);

/* Half of the ids are one row. Every value is a small multiple of a quarter. */
hr_gradient trainer_batch(trainer *test, batch_kind kind, uint64_t count, hr_type type);

/* Adds `scale` times each row's gradient to `sums`, and returns a flag for each row that has one.
 */
bool *reference_sums(const trainer *test, hr_gradient gradient, double scale, double *sums);
void reference_step(trainer *test, hr_gradient gradient, double scale, double rate);

/* Takes the step and waits, with hr_sync()'s status. */
int trainer_step(trainer *test, hr_gradient gradient);

/* The store's bytes as they are now, from malloc(). */
void *trainer_read(trainer *test, hr_store *store);

/* Checks the table, the state and the count. The reference then goes on from the rounded table. */
void trainer_check(trainer *test);

#endif
