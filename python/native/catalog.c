/* Files' headers, read by the same code as the command line's. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "formats/files.h"
#include "native.h"
#include "workloads/table_header.h"

enum {
    CACHE_BYTES = 1 << 20
};

struct native_catalog {
    row_table table;
    const char *store;
    bool listed;
    char shard_path[PATH_MAX];
};

/* Headers go through a context of their own. In the table's, a second line size would wait for the
 * GPU and empty the cache. */
static int read_catalog(const table_source *source, bool listed, native_catalog **catalog) {
    native_catalog *made = allocate(1, sizeof *made, "a header");
    if (!made)
        return -ENOMEM;
    made->store = source->name;
    made->listed = listed;
    hr_options options = HR_OPTIONS_INIT;
    options.device = HR_DEVICE_CPU;
    options.cache_bytes = CACHE_BYTES;
    options.engine_threads = options.cpu_threads = options.queue_count = 1;
    hr_context *context = NULL;
    int status = hr_create(&options, &context);
    if (!status)
        status = listed ? table_list(context, source->name, &made->table)
                        : table_describe(context, source, 0, &made->table, made->shard_path,
                                         &made->store);
    hr_destroy(context);
    const row_table *table = &made->table;
    if (status == -ENOENT && (table->tensors.entries || (table->index.entries && !table->tensor)))
        status = -ENOKEY;
    if (status)
        native_catalog_free(made);
    else
        *catalog = made;
    return status;
}

int native_catalog_choose(const char *name, const char *tensor, const char *type, const char *shape,
                          int64_t offset, native_catalog **catalog) {
    table_source source = {.name = name, .tensor = tensor, .offset_given = offset >= 0};
    headerless_array *array = &source.headerless;
    array->offset = source.offset_given ? (uint64_t)offset : 0;
    int status = type ? element_parse(type, &array->type, &array->big_endian) : 0;
    if (!status && type)
        status = headerless_parse_shape(shape, array);
    return status ? status : read_catalog(&source, false, catalog);
}

int native_catalog_list(const char *name, native_catalog **catalog) {
    return read_catalog(&(table_source){.name = name}, true, catalog);
}

size_t native_catalog_count(const native_catalog *catalog) {
    return catalog->listed ? catalog->table.tensors.count + catalog->table.index.count : 1;
}

int native_catalog_entry(native_catalog *catalog, size_t index, native_entry *entry) {
    const row_table *table = &catalog->table;
    if (!catalog->listed) {
        *entry = (native_entry){.name = table->tensor,
                                .store = catalog->store,
                                .element = table->element ? table->element->name : NULL,
                                .npy_type = table->header.type_text,
                                .npy_type_bytes = table->header.type_text_bytes,
                                .sizes = table->header.shape.sizes,
                                .offset = table->header.data_offset,
                                .bytes = table->header.data_bytes,
                                .dimensions = table->header.shape.dimensions,
                                .big_endian = table->header.type.big_endian,
                                .npy_type_is_utf8 = table->header.utf8};
        return 0;
    }
    if (table->index.count) {
        const tensor_entry *listed = &table->index.entries[index];
        *entry =
            (native_entry){.name = listed->name, .store = catalog->shard_path, .in_index = true};
        return table_shard_path(catalog->store, listed->shard, catalog->shard_path);
    }
    const tensor_entry *tensor = &table->tensors.entries[index];
    *entry = (native_entry){.name = tensor->name,
                            .store = catalog->store,
                            .element = tensor->type->name,
                            .sizes = tensor->sizes,
                            .offset = tensor->offset,
                            .bytes = tensor->bytes,
                            .dimensions = tensor->dimensions};
    return 0;
}

void native_catalog_free(native_catalog *catalog) {
    if (catalog)
        table_close(&catalog->table);
    free(catalog);
}

int native_element(const char *text, const char **name, const char **code, int *bits,
                   bool *big_endian) {
    const element_type *type = NULL;
    int status = element_parse(text, &type, big_endian);
    if (!status) {
        *name = type->name;
        *code = type->code;
        *bits = type->bits;
    }
    return status;
}
