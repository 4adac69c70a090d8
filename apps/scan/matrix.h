/* A table of real numbers. Dimensions after the first count as one. */
#ifndef APPS_SCAN_MATRIX_H
#define APPS_SCAN_MATRIX_H

#include "apps/scan/elements.h"
#include "tensorfile/table.h"

typedef struct number_matrix {
    hr_store *store; /* NULL if there are no rows */
    const char *name;
    uint64_t rows;
    uint32_t columns;
    number_format format;
} number_matrix;

/* Fails, naming the array, for a type that is not a real number. `type` may be NULL. */
int number_format_of(const element_type *type, bool big_endian, const char *name,
                     number_format *format);

/* The matrix borrows the table's store and `name`. */
int matrix_of_table(const row_table *table, const char *name, number_matrix *matrix);

static inline uint64_t matrix_row_bytes(const number_matrix *matrix) {
    return (uint64_t)matrix->columns * matrix->format.bytes;
}

/* Reads rows into host memory, which the caller frees. NULL `rows` means the first `count`. */
int matrix_read_rows(hr_context *context, const number_matrix *matrix, const int64_t *rows,
                     uint64_t count, double **values);

/* Opens a small array, reads all of it, and closes it. `matrix` is left with its shape. */
int matrix_read_file(hr_context *context, const char *name, uint64_t cache_bytes,
                     number_matrix *matrix, double **values);

/* hr_alloc() into a pointer of any type, unless `status` is a failure already. */
int alloc_unless(int status, hr_context *context, hr_memory kind, size_t bytes, void *pointer);

#endif
