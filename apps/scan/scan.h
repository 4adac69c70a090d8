/* Passes over a matrix from its first row to its last, a chunk at a time and past the cache. */
#ifndef APPS_SCAN_SCAN_H
#define APPS_SCAN_SCAN_H

#include "apps/scan/fetch_kernels.h"
#include "apps/scan/matrix.h"
#include "apps/scan/relay.h"

typedef enum scan_form {
    SCAN_ASYNCHRONOUS,
    SCAN_SYNCHRONOUS,
    SCAN_WITHOUT_READS /* for timing: computes on the chunks that the last pass left in the slots */
} scan_form;

typedef struct scan_chunk {
    const void *elements; /* on the device */
    uint64_t first_row;
    uint32_t rows;
    void *results; /* pinned */
} scan_chunk;

/* Takes the next bytes of a result. Returns 0, or a negative errno with its error set. */
typedef struct scan_sink {
    int (*write)(void *state, const void *data, size_t bytes);
    void *state;
} scan_sink;

typedef struct scan_work {
    /* Enqueues the chunk's kernels. `grid` has the SMs that the reads leave free. May be NULL. */
    int (*compute)(void *state, scan_chunk chunk, hr_grid grid);
    void *state;
    scan_sink sink; /* gets the chunks' results in order, if it has a function */
} scan_work;

typedef struct scan {
    hr_context *context;
    number_matrix matrix;
    uint32_t chunk_rows;
    uint32_t result_bytes; /* for each row */
    uint32_t fetch_processors;
    relay line;
    struct scan_slot {
        char *elements;
        hr_ticket *tickets;
        void *results;
    } slots[RELAY_SLOTS];
} scan;

/* A chunk is about `chunk_bytes`, or 8 MiB for 0, and at least a row. Close it even on failure. */
int scan_open(scan *pass, hr_context *context, const number_matrix *matrix, uint64_t chunk_bytes,
              uint32_t result_bytes, uint32_t fetch_processors);
void scan_close(scan *pass);

int scan_run(const scan *pass, scan_form form, scan_work work);

#endif
