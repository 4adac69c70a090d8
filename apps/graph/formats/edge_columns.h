/* What each column of an edge list means, from its name or from the user. */
#ifndef APPS_GRAPH_FORMATS_EDGE_COLUMNS_H
#define APPS_GRAPH_FORMATS_EDGE_COLUMNS_H

#include "apps/common/fields.h"

/* Ends a message about columns that cannot be told. */
#define COLUMNS_ADVICE "name them in order, as in --columns source,_,target,weight"

enum {
    NO_COLUMN = -1,
    COLUMN_NAME_BYTES = 64
};

typedef enum column_kind {
    COLUMN_UNKNOWN,
    COLUMN_SOURCE,
    COLUMN_TARGET,
    COLUMN_WEIGHT,
    COLUMN_MEASURE,   /* the weight, if no column is called so: "cost", "length" */
    COLUMN_ATTRIBUTE, /* no vertex, but perhaps a weight: "rating", "relation" */
    COLUMN_OTHER      /* neither: an index or a time */
} column_kind;

/* What a column of unknown meaning might hold, if it turns out to hold numbers. */
enum {
    MAY_BE_VERTEX = 1 << 0,
    MAY_BE_WEIGHT = 1 << 1
};

typedef struct edge_columns {
    int from;
    int to;
    int weight;   /* This and the next two may be NO_COLUMN. */
    int type;     /* "Directed" or "Undirected", as in Gephi */
    int directed; /* true or false */
    bool named;   /* Otherwise the columns are in their usual order, for all that is known. */
    uint8_t doubts[MAX_FIELDS];
} edge_columns;

/* For a name in any case, with any punctuation, and perhaps with an ending as in "FromNodeId". */
column_kind edge_column_kind(const char *name);

/* Whether the names show both vertices: as "source" and "target" do, or "u" and "v" in front. */
bool edge_columns_show_vertices(const fields *names);

/* A source, a target and perhaps a weight. */
void edge_columns_default(edge_columns *columns);

/* From the value of --columns. */
int edge_columns_parse(edge_columns *columns, const char *list);

/* From a header on the current line. If the user has named the columns, it adds only those of the
 * direction. `weighs` says whether weights are read, and `weight_name` is as for --weight. */
int edge_columns_from_header(edge_columns *columns, const text_reader *text, const fields *names,
                             bool weighs, const char *weight_name);

#endif
