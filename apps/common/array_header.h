/* The header of an output that holds rows of a table, as .npy or as safetensors. */
#ifndef APPS_COMMON_ARRAY_HEADER_H
#define APPS_COMMON_ARRAY_HEADER_H

#include "apps/common/output.h"
#include "tensorfile/table.h"

typedef struct array_format {
    bool safetensors;
    bool bits; /* a type that NumPy lacks goes into .npy as unsigned integers of its width */
} array_format;

/* Fails if the format cannot say truly what the table's elements are. */
int array_header_check(array_format format, const row_table *table);

/* Writes the header for an array of `shape`, after a successful check. */
int array_header_write(array_format format, const row_table *table, const npy_shape *shape,
                       output *out);

#endif
