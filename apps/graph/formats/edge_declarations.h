/* What the lines above an edge list say of the graph, as KONECT and SNAP write it. */
#ifndef APPS_GRAPH_FORMATS_EDGE_DECLARATIONS_H
#define APPS_GRAPH_FORMATS_EDGE_DECLARATIONS_H

#include "apps/common/fields.h"

/* Each `_line` is the number of the line that says so, or 0 if none does. */
typedef struct edge_declarations {
    uint64_t directed_line;
    uint64_t undirected_line;
    uint64_t mention_line; /* It says "undirected" or "symmetric", but in no known form. */

    uint64_t konect_line;
    bool bipartite;          /* Sources and targets are numbered apart, each from 1. */
    bool has_multiplicities; /* A third column says how many edges a row stands for. */
    bool has_weights;

    uint64_t counts_line;
    uint64_t rows;
    uint64_t vertices; /* or 0 if not given. In a bipartite graph, the sources, */
    uint64_t targets;  /* and the targets. */
} edge_declarations;

/* Takes in the current line, a comment or a title, and leaves it unchanged. */
int edge_declarations_read(edge_declarations *declared, const text_reader *text);

/* The edges of a file name `count` vertices, with ids from `min` to `max`. Returns 1 if the file
 * declares others too, which have no edges: the graph then has `declared->vertices` ids from
 * `first_id` on. Returns 0 if there are no others, and -EINVAL if their ids cannot be told. */
int edge_declarations_find_isolated(const edge_declarations *declared, const char *name,
                                    uint64_t count, uint64_t min, uint64_t max, uint64_t *first_id);

#endif
