/* Tells an edge list without column names from the other tables of numbers that hold a graph: a
 * matrix, lists of neighbours, and a row of sources above a row of targets. */
#ifndef APPS_GRAPH_FORMATS_EDGE_SHAPE_H
#define APPS_GRAPH_FORMATS_EDGE_SHAPE_H

#include "apps/common/fields.h"

/* Starts from zeros. */
typedef struct edge_shape {
    uint64_t rows;
    int columns;
    bool has_words;
    bool has_more_than_ids;  /* such as fractions */
    bool has_more_than_bits; /* anything but 0 and 1 */
    bool has_diagonal;       /* that is not 0 */
} edge_shape;

/* Takes in the next row. Returns -EINVAL as soon as the table is in doubt. */
int edge_shape_add(edge_shape *shape, const text_reader *text, const fields *row);

/* The same after the last row. */
int edge_shape_end(const edge_shape *shape, const text_reader *text);

#endif
