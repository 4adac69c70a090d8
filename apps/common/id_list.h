/* Row ids, from an .npy array of integers or from text with one id a line. */
#ifndef APPS_COMMON_ID_LIST_H
#define APPS_COMMON_ID_LIST_H

#include <stdio.h>

#include "apps/common/spool.h"
#include "tensorfile/npy.h"

/* Reads all of `file`, which may be a pipe, and appends each id to `rows` as a row number below
 * `row_count`. Negative ids count from the end, as in NumPy. Text has a shape of one dimension.
 * An id out of bounds returns -ERANGE, with its line or position. */
int id_list_read(FILE *file, const char *name, uint64_t row_count, spool *rows, npy_shape *shape);

#endif
