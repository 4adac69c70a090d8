#include "workloads/table_header.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "formats/files.h"
#include "workloads/stores.h"

enum {
    PREFIX_BYTES = 32 /* enough to tell the formats apart, and for their headers' lengths */
};

typedef struct reader {
    hr_context *context;
    hr_store *file;
    uint64_t file_bytes;
    char prefix[PREFIX_BYTES + 1]; /* filled up with zeros */
    size_t prefix_bytes;
    bool read_failed; /* the error is the store's, which names the file itself */
    bool listing;     /* no tensor is to be chosen */
    const table_source *source;
    row_table *table;
} reader;

static bool starts_with(const reader *from, const char *text) {
    return strncmp(from->prefix, text, strlen(text)) == 0;
}

/* A header's length has zeros for its upper half, which JSON text cannot have. */
static bool looks_like_safetensors(const reader *from) {
    static const char upper_half_and_brace[] = {0, 0, 0, 0, '{'};
    return memcmp(from->prefix + sizeof(uint32_t), upper_half_and_brace,
                  sizeof upper_half_and_brace) == 0;
}

static bool looks_like_json(const reader *from) {
    return from->prefix[strspn(from->prefix, " \t\r\n")] == '{' &&
           strlen(from->prefix) == from->prefix_bytes;
}

/* Reads the file's first bytes into the table's `header_text`. */
static int read_text(reader *from, size_t bytes) {
    free(from->table->header_text);
    if (!(from->table->header_text = allocate(bytes, 1, "a header")))
        return -ENOMEM;
    int status = store_read(from->context, from->file, 0, bytes, from->table->header_text);
    from->read_failed = status != 0;
    return status;
}

static int read_npy(reader *from) {
    npy_header *header = &from->table->header;
    size_t bytes = 0;
    int status = npy_header_bytes(from->prefix, from->prefix_bytes, &bytes);
    if (status && from->prefix_bytes >= NPY_PREFIX_BYTES && !starts_with(from, NPY_MAGIC) &&
        !starts_with(from, "PK"))
        return hr_set_error(status, "not an .npy file, safetensors or an index of shards; a "
                                    "headerless array needs its type and shape given");
    bytes = MIN(bytes, from->file_bytes);
    if (status || (status = read_text(from, bytes)) ||
        (status = npy_parse(from->table->header_text, bytes, header)))
        return status;
    if (from->source->tensor)
        return hr_set_error(-EINVAL, "an .npy file has no named tensors");
    if (header->data_bytes > from->file_bytes - header->data_offset)
        return hr_set_error(-EINVAL,
                            "the file is truncated: its header promises %" PRIu64
                            " bytes of data, but it holds %" PRIu64,
                            header->data_bytes, from->file_bytes - header->data_offset);
    from->table->element = element_of_npy(&header->type);
    return 0;
}

static int read_safetensors(reader *from) {
    row_table *table = from->table;
    const tensor_entry *tensor = NULL;
    size_t bytes = 0;
    int status = safetensors_header_bytes(from->prefix, from->file_bytes, &bytes);
    if (status || (status = read_text(from, bytes)) ||
        (status =
             safetensors_parse(table->header_text, bytes, from->file_bytes, &table->tensors)) ||
        from->listing ||
        (status = tensor_list_find(&table->tensors, from->source->tensor, &tensor)))
        return status;
    table->tensor = tensor->name;
    table->element = tensor->type;
    table->header = (npy_header){.shape.dimensions = tensor->dimensions,
                                 .data_offset = tensor->offset,
                                 .data_bytes = tensor->bytes};
    memcpy(table->header.shape.sizes, tensor->sizes,
           (size_t)tensor->dimensions * sizeof *tensor->sizes);
    return 0;
}

static int read_index(reader *from, const char **shard) {
    row_table *table = from->table;
    if (from->file_bytes > SAFETENSORS_MOST_JSON_BYTES)
        return hr_set_error(-EINVAL,
                            "this JSON has %" PRIu64 " bytes; the limit for an index is %d",
                            from->file_bytes, SAFETENSORS_MOST_JSON_BYTES);
    const tensor_entry *tensor = NULL;
    int status = read_text(from, from->file_bytes);
    if (status ||
        (status = safetensors_parse_index(table->header_text, from->file_bytes, &table->index)) ||
        from->listing || (status = tensor_list_find(&table->index, from->source->tensor, &tensor)))
        return status;
    table->tensor = tensor->name;
    *shard = tensor->shard;
    return 0;
}

static int read_headerless(const reader *from) {
    const headerless_array *array = &from->source->headerless;
    npy_header *header = &from->table->header;
    bool is_npy = starts_with(from, NPY_MAGIC);
    bool is_safetensors =
        looks_like_safetensors(from) && from->prefix[SAFETENSORS_PREFIX_BYTES + 1] == '"';
    if (!from->source->offset_given && (is_npy || is_safetensors))
        return hr_set_error(-EINVAL,
                            "it starts with %s header, which would be taken for data; give no "
                            "type and shape, or give an offset too",
                            is_npy ? "an .npy" : "a safetensors");
    from->table->element = array->type;
    *header = (npy_header){.type.big_endian = array->big_endian, .data_offset = array->offset};
    return headerless_fit(array, from->file_bytes, &header->shape, &header->data_bytes);
}

static int read_any(reader *from, const char **shard) {
    if (from->source->headerless.type)
        return read_headerless(from);
    if (starts_with(from, "version https://git-lfs"))
        return hr_set_error(-EINVAL, "this is a Git LFS pointer; fetch the file with git lfs pull");
    if (!shard || looks_like_safetensors(from))
        return read_safetensors(from);
    if (looks_like_json(from))
        return read_index(from, shard);
    /* The name decides only which error a damaged file gets. */
    if (!starts_with(from, NPY_MAGIC) && has_suffix(from->source->name, SAFETENSORS_SUFFIX))
        return read_safetensors(from);
    return read_npy(from);
}

/* For an index, this fills in only `index`, `tensor` and `*shard`, which is otherwise left alone. A
 * NULL `shard` refuses an index. */
static int read_header(hr_context *context, reader from, uint32_t line_bytes, const char **shard) {
    const table_source *source = from.source;
    from.context = context;
    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.line_bytes = line_bytes;
    int status = hr_open(context, source->name, HR_READ, &options, &from.file);
    if (status)
        return status;
    from.file_bytes = hr_store_size(from.file);
    from.prefix_bytes = MIN(from.file_bytes, PREFIX_BYTES);
    status = store_read(context, from.file, 0, from.prefix_bytes, from.prefix);
    bool unnamed = !status && (status = read_any(&from, shard)) && !from.read_failed;
    if (unnamed)
        hr_set_error(status, "%s: %s", source->name, hr_last_error());
    /* Line sizes share the cache, so this store goes before the table's comes. */
    int closed = hr_close(from.file);
    return status ? status : closed;
}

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

int table_describe(hr_context *context, const table_source *source, uint32_t line_bytes,
                   row_table *table, char shard_path[PATH_MAX], const char **name) {
    *table = (row_table){0};
    *name = source->name;
    const char *shard = NULL;
    int status =
        read_header(context, (reader){.source = source, .table = table}, line_bytes, &shard);
    if (!status && shard && !(status = table_shard_path(*name, shard, shard_path))) {
        *name = shard_path;
        table_source part = {.name = shard_path, .tensor = table->tensor};
        status = read_header(context, (reader){.source = &part, .table = table}, line_bytes, NULL);
        if (status)
            hr_set_error(status, "a shard of %s: %s", source->name, hr_last_error());
    }
    return status ? status : measure_rows(*name, table);
}

int table_list(hr_context *context, const char *name, row_table *table) {
    *table = (row_table){0};
    const char *shard = NULL;
    table_source source = {.name = name};
    reader from = {.listing = true, .source = &source, .table = table};
    int status = read_header(context, from, 0, &shard);
    if (!status && table->header.type_text)
        return hr_set_error(-EINVAL, "%s: an .npy file has no named tensors", name);
    return status;
}

void table_close(row_table *table) {
    hr_close(table->store);
    free(table->header_text);
    tensor_list_free(&table->tensors);
    tensor_list_free(&table->index);
    *table = (row_table){0};
}
