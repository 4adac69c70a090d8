/* The dictionary of attributes that NetworkX writes after an edge: {'weight': 0.5, 'name': 'a'}. */
#ifndef APPS_GRAPH_FORMATS_EDGE_ATTRIBUTES_H
#define APPS_GRAPH_FORMATS_EDGE_ATTRIBUTES_H

#include "apps/graph/formats/edges.h"

typedef struct edge_attribute {
    char key[COLUMN_NAME_BYTES];
    char value[EDGE_NUMBER_BYTES];
} edge_attribute;

/* Finds the weight in the text that follows the "{", by the rules for a header's names, or as the
 * attribute `name` unless that is NULL. Both strings are empty if there is none. Returns -EINVAL if
 * a number may or may not be the weight. */
int edge_attributes_find_weight(const text_reader *text, const char *dictionary, const char *name,
                                edge_attribute *weight);

#endif
