/* Reads a table's header as the commands do, from a store in memory. */
#ifndef TESTS_FUZZ_TABLE_H
#define TESTS_FUZZ_TABLE_H

#include "input.h"
#include "tensorfile/table.h"

/* `source` needs no name. Whatever shard an index names, it holds `shard`. Checks that a table
 * which is accepted lies inside its file. */
void check_table(table_source source, input file, input shard);

#endif
