#include "workloads/table.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "formats/files.h"
#include "workloads/stores.h"

enum {
    USUAL_HEADER_BYTES = 128
};

static int name_error(int status, const char *name) {
    return hr_set_error(status, "%s: %s", name, hr_last_error());
}

static int read_header(hr_context *context, const hr_store *file, const char *name,
                       row_table *table) {
    uint64_t file_bytes = hr_store_size(file);
    char prefix[NPY_PREFIX_BYTES];
    size_t bytes = file_bytes < sizeof prefix ? file_bytes : sizeof prefix;
    int status = store_read(context, file, 0, bytes, prefix);
    if (status)
        return status;
    if ((status = npy_header_bytes(prefix, bytes, &bytes)))
        return name_error(status, name);

    bytes = file_bytes < bytes ? file_bytes : bytes;
    if (!(table->header_text = allocate(bytes, 1, "an .npy header")))
        return -ENOMEM;
    if ((status = store_read(context, file, 0, bytes, table->header_text)))
        return status;
    if ((status = npy_parse(table->header_text, bytes, &table->header)))
        return name_error(status, name);

    const npy_header *header = &table->header;
    if (header->data_bytes > file_bytes - header->data_offset)
        return hr_set_error(-EINVAL,
                            "%s: the file is truncated: its header promises %" PRIu64
                            " bytes of data, but it holds %" PRIu64,
                            name, header->data_bytes, file_bytes - header->data_offset);
    if (!header->shape.dimensions)
        return hr_set_error(-EINVAL, "%s: the array has 0 dimensions, so it has no rows", name);
    return 0;
}

int table_open_npy(hr_context *context, const char *name, unsigned flags, uint64_t cache_bytes,
                   row_table *table) {
    *table = (row_table){0};
    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.line_bytes = store_line_for(USUAL_HEADER_BYTES, cache_bytes);
    hr_store *file = NULL;
    int status = hr_open(context, name, HR_READ, &options, &file);
    if (status)
        return status;
    status = read_header(context, file, name, table);
    /* Line sizes share the cache, so this store goes before the table's comes. */
    int closed = hr_close(file);
    if (status || closed)
        return status ? status : closed;

    table->row_count = table->header.shape.sizes[0];
    table->row_bytes = table->header.type.bytes;
    npy_multiply(&table->header.shape, 1, &table->row_bytes);
    if (!table->header.data_bytes)
        return 0;
    options.line_bytes = store_line_for(table->row_bytes, cache_bytes);
    options.offset = table->header.data_offset;
    options.length = table->header.data_bytes;
    return hr_open(context, name, flags, &options, &table->store);
}

void table_close(row_table *table) {
    hr_close(table->store);
    free(table->header_text);
    *table = (row_table){0};
}

int table_gathered_shape(const row_table *table, const npy_shape *ids, npy_shape *result) {
    const npy_shape *shape = &table->header.shape;
    *result = *ids;
    for (int i = 1; i < shape->dimensions; ++i) {
        if (result->dimensions == NPY_MOST_DIMENSIONS)
            return hr_set_error(-EINVAL, "the result would have more than %d dimensions",
                                NPY_MOST_DIMENSIONS);
        result->sizes[result->dimensions++] = shape->sizes[i];
    }
    uint64_t bytes = table->header.type.bytes;
    if (!npy_multiply(result, 0, &bytes))
        return hr_set_error(-EFBIG, "the result would be too large for a 64-bit offset");
    return 0;
}
