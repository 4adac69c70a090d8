/* Streams listed rows of a table to the host, in memory that depends on neither the number of rows
 * nor their size. */
#ifndef CLI_DATA_GATHER_PIPELINE_H
#define CLI_DATA_GATHER_PIPELINE_H

#include "apps/common/spool.h"
#include "tensorfile/table.h"

typedef struct gather_sink {
    /* Takes the next bytes of the result. Returns 0, or a negative errno with its error set. */
    int (*write)(void *state, const void *data, size_t bytes);
    void *state;
} gather_sink;

/* `rows` holds row numbers below the table's row_count. */
int gather_run(hr_context *context, const row_table *table, const spool *rows, gather_sink sink);

#endif
