#include "tensorfile/table.h"

#include <errno.h>

#include "tensorfile/stores.h"
#include "tensorfile/table_header.h"

enum {
    USUAL_HEADER_BYTES = 128
};

static int open_rows(hr_context *context, unsigned flags, uint64_t cache_bytes, row_table *table) {
    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.line_bytes = store_line_for(table->row_bytes, cache_bytes);
    options.offset = table->header.data_offset;
    options.length = table->header.data_bytes;
    return hr_handle_open(context, table->handle, flags, &options, &table->store);
}

int table_open(hr_context *context, const table_source *source, unsigned flags,
               uint64_t cache_bytes, row_table *table) {
    for (int tries = 1;; ++tries, table_close(table)) {
        int status =
            table_describe(context, source, store_line_for(USUAL_HEADER_BYTES, cache_bytes), table);
        if (status || !table->header.data_bytes)
            return status;
        status = open_rows(context, flags, cache_bytes, table);
        if (status != -ESTALE || tries == TABLE_MAX_TRIES)
            return status;
    }
}

int table_gathered_shape(const row_table *table, const npy_shape *ids, npy_shape *result) {
    const npy_shape *shape = &table->header.shape;
    *result = *ids;
    for (int i = 1; i < shape->dimensions; ++i) {
        if (result->dimensions == NPY_MAX_DIMENSIONS)
            return hr_set_error(-EINVAL, "the result would have more than %d dimensions",
                                NPY_MAX_DIMENSIONS);
        result->sizes[result->dimensions++] = shape->sizes[i];
    }
    uint64_t bytes = table->header.type.bytes;
    if (table->element ? element_bytes(table->element, result, 0, &bytes) != 0
                       : !npy_multiply(result, 0, &bytes))
        return hr_set_error(-EFBIG, "the result would be too large for a 64-bit offset");
    return 0;
}
