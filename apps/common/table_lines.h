/* The line size with which the commands open a table. */
#ifndef APPS_COMMON_TABLE_LINES_H
#define APPS_COMMON_TABLE_LINES_H

#include "tensorfile/table.h"

/* Returns the line size for reading items of `item_bytes` at random. Where it can, a line holds
 * whole items. Unlike hr_rows_line_bytes(), it is at least a sector if the cache has room.
 * `cache_bytes` is the value given in hr_options. */
uint32_t store_line_for(uint64_t item_bytes, uint64_t cache_bytes);

/* hr_tensorfile_open() with such lines. Close the table even if this fails. */
int table_open(hr_context *context, const table_source *source, unsigned flags,
               uint64_t cache_bytes, row_table *table);

#endif
