/* Finds a table's type, shape and place, by reading its header through a store. */
#ifndef WORKLOADS_TABLE_HEADER_H
#define WORKLOADS_TABLE_HEADER_H

#include "workloads/table.h"

/* Fills in all of the table but its store and rows. For an index, it fills in only `index`,
 * `tensor` and `*shard`, which is otherwise left alone. A NULL `shard` refuses an index. */
int table_read_header(hr_context *context, const table_source *source, uint64_t cache_bytes,
                      row_table *table, const char **shard);

#endif
