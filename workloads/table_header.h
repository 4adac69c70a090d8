/* Finds a table's type, shape and place, by reading its header through a store. */
#ifndef WORKLOADS_TABLE_HEADER_H
#define WORKLOADS_TABLE_HEADER_H

#include "workloads/table.h"

/* Fills in all of the table but its store. `*name` is the store that holds the data: the source's,
 * or a shard, whose name is kept in `shard_path`. Headers are opened with lines of `line_bytes`.
 * Close the table even if this fails. */
int table_describe(hr_context *context, const table_source *source, uint32_t line_bytes,
                   row_table *table, char shard_path[PATH_MAX], const char **name);

/* Fills in only `tensors`, for a safetensors file, or `index`. Close the table even if this fails.
 */
int table_list(hr_context *context, const char *name, row_table *table);

#endif
