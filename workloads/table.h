/* An array in a store, seen as rows along its first dimension. */
#ifndef WORKLOADS_TABLE_H
#define WORKLOADS_TABLE_H

#include "formats/npy.h"
#include "headrace/headrace.h"

typedef struct row_table {
    hr_store *store; /* starts at the first row. NULL if the array has no bytes. */
    uint64_t row_count;
    uint64_t row_bytes;
    npy_header header;
    char *header_text; /* what `header` points into */
} row_table;

/* Opens an .npy file under any store name, with hr_open()'s `flags` and a line size that suits its
 * rows and the cache. Close the table even if this fails. */
int table_open_npy(hr_context *context, const char *name, unsigned flags, uint64_t cache_bytes,
                   row_table *table);
void table_close(row_table *table);

/* The shape of NumPy's table[ids]. Fails if NumPy could not hold it. */
int table_gathered_shape(const row_table *table, const npy_shape *ids, npy_shape *result);

#endif
