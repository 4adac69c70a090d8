/* Fills a file with values of a few 32-bit words that arrive in any order, each with its position,
 * in bounded memory and linear time.
 *
 * The file is cut into windows that fit in memory. A value first goes to its window's bucket, a
 * region of the same file; at the end each bucket is read back and put in order. An array of one
 * window needs no buckets. */
#ifndef APPS_GRAPH_FORMATS_SCATTER_H
#define APPS_GRAPH_FORMATS_SCATTER_H

#include "apps/common/file_io.h"

typedef struct scatter {
    const temporary *file;
    uint64_t count;
    size_t words; /* in a value */
    uint64_t window_values;
    uint64_t window_count;
    uint32_t *window;
    /* `buffer_records` for each bucket. A record is a place in the window, and then a value. */
    uint32_t *buffers;
    uint64_t buffer_records;
    uint32_t *arrived; /* by bucket */
} scatter;

/* Prepares for `count` values in about `memory_bytes`. Free the scatter even if this fails. */
int scatter_start(scatter *array, const temporary *file, uint64_t count, size_t words,
                  uint64_t memory_bytes);

/* Each position below `count` must be put exactly once. */
int scatter_put(scatter *array, uint64_t position, const uint32_t *value);

/* Leaves the values, and nothing else, in the file. */
int scatter_finish(scatter *array);

void scatter_free(scatter *array);

#endif
