#include "apps/scan/matrix.h"

#include <errno.h>
#include <inttypes.h>

#include "headrace/rows.h"
#include "tensorfile/files.h"

enum {
    MAX_COLUMNS = 1 << 28
};

int alloc_unless(int status, hr_context *context, hr_memory kind, size_t bytes, void *pointer) {
    void *memory = NULL;
    if (!status)
        status = hr_alloc(context, kind, bytes, &memory);
    memcpy(pointer, &memory, sizeof memory);
    return status;
}

int number_format_of(const element_type *type, bool big_endian, const char *name,
                     number_format *format) {
    bool is_bf16 = type && strcmp(type->name, "bfloat16") == 0;
    if (!type || !(is_bf16 || (type->kind && strchr("fiub", type->kind)))) {
        hr_set_error(-EINVAL,
                     "%s: its elements are %s; they must be integers, or floats of 16 to 64 bits",
                     name, type ? type->name : "not plain numbers");
        return -EINVAL;
    }
    *format = (number_format){(char)(is_bf16             ? 'B'
                                     : type->kind == 'b' ? 'u'
                                                         : type->kind),
                              type->bits / CHAR_BIT, big_endian};
    return 0;
}

int matrix_of_table(const row_table *table, const char *name, number_matrix *matrix) {
    *matrix = (number_matrix){.store = table->store, .name = name, .rows = table->row_count};
    int status =
        number_format_of(table->element, table->header.type.big_endian, name, &matrix->format);
    if (status)
        return status;
    uint64_t columns = table->row_bytes / matrix->format.bytes;
    if (!columns || columns > MAX_COLUMNS)
        return hr_set_error(-EINVAL, "%s: a row has %" PRIu64 " elements; it must have 1 to %d",
                            name, columns, MAX_COLUMNS);
    matrix->columns = (uint32_t)columns;
    return 0;
}

int matrix_read_rows(hr_context *context, const number_matrix *matrix, const int64_t *rows,
                     uint64_t count, double **values) {
    if (!(*values = allocate(count * matrix->columns + 1, sizeof **values, matrix->name)))
        return -ENOMEM;
    if (!count)
        return 0;
    /* The first rows are one wide row, whose id is 0. */
    hr_rows table = {matrix->store, matrix_row_bytes(matrix) * (rows ? 1 : count)};
    int64_t *ids = NULL;
    void *elements = NULL;
    uint64_t id_count = rows ? count : 1;
    int status = alloc_unless(0, context, HR_MEMORY_PINNED, id_count * sizeof *ids, &ids);
    status = alloc_unless(status, context, HR_MEMORY_PINNED, id_count * table.row_bytes, &elements);
    if (!status && rows)
        memcpy(ids, rows, count * sizeof *ids);
    if (!status &&
        !(status = hr_rows_gather(table, (hr_ids){ids, id_count, HR_TYPE_I64, 0}, elements, NULL)))
        status = hr_sync(context, NULL);
    for (uint64_t i = 0; !status && i < count * matrix->columns; ++i)
        (*values)[i] = element_load(matrix->format, elements, i);
    hr_free(context, elements);
    hr_free(context, ids);
    return status;
}

int matrix_read_file(hr_context *context, const char *name, uint64_t cache_bytes,
                     number_matrix *matrix, double **values) {
    row_table table;
    table_opener opener = {context, .flags = HR_READ, .cache_bytes = cache_bytes};
    int status = hr_tensorfile_open(&opener, &(table_source){.name = name}, &table);
    if (!status && !(status = matrix_of_table(&table, name, matrix)))
        status = matrix_read_rows(context, matrix, NULL, matrix->rows, values);
    hr_tensorfile_close(&table);
    matrix->store = NULL;
    return status;
}
