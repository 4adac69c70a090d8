/* Reads a number for each vertex of a graph from text: a value on each line, in the order of the
 * ids, or a vertex and its value on each line, in any order. */
#ifndef APPS_GRAPH_FORMATS_VERTEX_VALUES_H
#define APPS_GRAPH_FORMATS_VERTEX_VALUES_H

#include "apps/graph/formats/csr.h"

int vertex_values_read(const char *name, const csr_graph *graph, double *values);

#endif
