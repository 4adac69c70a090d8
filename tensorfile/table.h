/* An array in a store, seen as rows along its first dimension. */
#ifndef TENSORFILE_TABLE_H
#define TENSORFILE_TABLE_H

#include <limits.h>

#include "headrace/files.h"
#include "tensorfile/header_cache.h"
#include "tensorfile/headerless.h"

/* Where a table is. A file's own first bytes tell .npy, safetensors and an index of shards apart.
 */
typedef struct table_source {
    const char *name;            /* any store name, or the path of an index or a model's folder */
    const char *tensor;          /* may be NULL if there is only one */
    headerless_array headerless; /* used if it has a type */
    bool offset_given;           /* otherwise a file that has a header is not taken as headerless */
} table_source;

typedef struct row_table {
    hr_store *store; /* starts at the first row. NULL if the array has no bytes. */
    uint64_t row_count;
    uint64_t row_bytes;
    const element_type *element; /* NULL for a type that only .npy has */
    /* Other formats fill in only the shape, the byte order, and the data's offset and bytes. */
    npy_header header;
    char *header_text;      /* what `header` points into */
    parsed_header *tensors; /* of a safetensors file, or NULL */
    parsed_header *index;   /* that named that file, or NULL */
    const char *tensor;     /* its name, if it has one */
    char *model;            /* the source's name, or that of the file or index in its folder */
    char *name;             /* of the store that has the data: that, or a shard */
    hr_handle *handle;      /* of the files whose header was read */
} row_table;

/* Opens a table with hr_open()'s `flags`, and a line size that suits its rows and the cache. Close
 * the table even if this fails. */
int table_open(hr_context *context, const table_source *source, unsigned flags,
               uint64_t cache_bytes, row_table *table);
void table_close(row_table *table);

/* The path of a shard that the index at `index_path` names. It is never a stripe: or sim: name. */
int table_shard_path(const char *index_path, const char *shard, char path[PATH_MAX]);

/* The shape of NumPy's table[ids]. Fails if NumPy could not hold it. */
int table_gathered_shape(const row_table *table, const npy_shape *ids, npy_shape *result);

#endif
