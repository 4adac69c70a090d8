/* Timed runs over random rows of a table. Each starts cold, and checks what it read. */
#ifndef DEMO_JOB_H
#define DEMO_JOB_H

#include "kernels.h"
#include "table.h"

enum {
    BATCH_ROWS = 256,
    MAX_BATCHES = 128,
    MAX_ROWS = MAX_BATCHES * BATCH_ROWS
};

struct job {
    struct table table;
    hr_context *context;
    hr_store *store;
    uint64_t cache_bytes;
    struct batch all;  /* the rows that a run reads; set `count` and `rounds` to size it */
    uint64_t *offsets; /* the host's copy of all.offsets */
    uint64_t (*reference)[ROW_WORDS]; /* the rows of the last gather, as pread() gave them */
};

/* `path` is as for table_open(). */
void job_open(struct job *job, const char *path, int device);
void job_close(struct job *job);

/* The calls below give seconds. */

/* Reads all the rows at once, and compares them with pread()'s. */
double job_gather(struct job *job);

/* Digests the rows batch by batch, reading nothing. It follows a gather. */
double job_compute(struct job *job);

/* Reads and digests the rows batch by batch, and compares the digests with the host's. With
 * `overlap`, each batch is requested one batch early, into a second buffer. It follows a gather. */
double job_pipeline(struct job *job, bool overlap, const uint64_t *expected_digests);

#endif
