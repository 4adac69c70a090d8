#include "workloads/table.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "workloads/stores.h"
#include "workloads/table_header.h"

int table_shard_path(const char *index_path, const char *shard, char path[PATH_MAX]) {
    if (access(index_path, F_OK))
        return hr_set_error(-EINVAL, "%s: an index must be named by its path, to find its shards",
                            index_path);
    const char *slash = strrchr(index_path, '/');
    int folder_bytes = slash ? (int)(slash + 1 - index_path) : 0;
    if (snprintf(path, PATH_MAX, "%s%.*s%s", *index_path == '/' ? "" : "./", folder_bytes,
                 index_path, shard) >= PATH_MAX)
        return hr_set_error(-ENAMETOOLONG, "%s: the path of a shard is too long", index_path);
    return 0;
}

static int measure_rows(const char *name, row_table *table) {
    const npy_shape *shape = &table->header.shape;
    if (!shape->dimensions)
        return hr_set_error(-EINVAL, "%s: the array has 0 dimensions, so it has no rows", name);
    table->row_count = shape->sizes[0];
    if (!table->element) {
        table->row_bytes = table->header.type.bytes;
        npy_multiply(shape, 1, &table->row_bytes);
        return 0;
    }
    int status = element_bytes(table->element, shape, 1, &table->row_bytes);
    return status ? hr_set_error(status, "%s: in a row, %s", name, hr_last_error()) : 0;
}

int table_open(hr_context *context, const table_source *source, unsigned flags,
               uint64_t cache_bytes, row_table *table) {
    *table = (row_table){0};
    const char *name = source->name;
    const char *shard = NULL;
    char shard_path[PATH_MAX];
    int status = table_read_header(context, source, cache_bytes, table, &shard);
    if (!status && shard && !(status = table_shard_path(name, shard, shard_path))) {
        name = shard_path;
        table_source part = {.name = name, .tensor = table->tensor};
        if ((status = table_read_header(context, &part, cache_bytes, table, NULL)))
            hr_set_error(status, "a shard of %s: %s", source->name, hr_last_error());
    }
    if (status || (status = measure_rows(name, table)) || !table->header.data_bytes)
        return status;

    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.line_bytes = store_line_for(table->row_bytes, cache_bytes);
    options.offset = table->header.data_offset;
    options.length = table->header.data_bytes;
    return hr_open(context, name, flags, &options, &table->store);
}

void table_close(row_table *table) {
    hr_close(table->store);
    free(table->header_text);
    tensor_list_free(&table->tensors);
    tensor_list_free(&table->index);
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
    if (table->element ? element_bytes(table->element, result, 0, &bytes) != 0
                       : !npy_multiply(result, 0, &bytes))
        return hr_set_error(-EFBIG, "the result would be too large for a 64-bit offset");
    return 0;
}
