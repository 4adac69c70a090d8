/* Reads the edges of a graph from text, one at a time: an edge list or a Matrix Market file,
 * whichever the content is. docs/graphs.md gives the forms.
 *
 * An edge list is read in three steps. edge_preamble.c passes the comments, titles and header,
 * with edge_declarations.c for what they say of the graph. edge_columns.c gives each column its
 * meaning. edge_list.c then reads the rows. Whatever has two readings is refused. */
#ifndef APPS_GRAPH_FORMATS_EDGES_H
#define APPS_GRAPH_FORMATS_EDGES_H

#include "apps/graph/formats/edge_columns.h"
#include "apps/graph/formats/edge_declarations.h"
#include "apps/graph/formats/edge_shape.h"

enum {
    EDGE_NOTE_BYTES = 256,
    EDGE_NUMBER_BYTES = 512
};

/* In the file's own ids. */
typedef struct edge {
    uint64_t from;
    uint64_t to;
    double weight;
} edge;

typedef enum weight_use {
    WEIGHTS_IGNORED,
    WEIGHTS_FINITE,
    WEIGHTS_NOT_NEGATIVE
} weight_use;

/* What the user says of a file. Each string may be NULL. */
typedef struct edge_options {
    weight_use weights;
    bool undirected;         /* The caller adds every edge's reverse, or has no use for them. */
    const char *columns;     /* --columns */
    const char *weight_name; /* --weight */
    uint64_t target_offset;  /* --target-offset */
} edge_options;

/* What is known of a graph before its first edge. */
typedef struct edge_set {
    /* Declared vertices count up from `first_id`. Otherwise they are the ids that edges name. */
    bool declares_vertices;
    uint64_t vertex_count;
    uint64_t first_id;
    bool weighted;
    bool symmetric; /* each edge stands for its reverse too, */
    bool skew;      /* with the weight negated */
    /* Each edge's reverse is among the edges. This alone may be learnt only after the last. */
    bool has_reverses;
} edge_set;

typedef struct edge_reader {
    text_reader text;
    edge_set set;
    edge_declarations declared;
    char note[EDGE_NOTE_BYTES]; /* how the file was understood, for the user to see; or "" */

    /* The rest is private to the formats. */
    edge_options options;
    int (*take_row)(struct edge_reader *reader, edge *result);
    int (*check_end)(struct edge_reader *reader);
    fields row;
    bool row_waits; /* `row` has been read, but not yet given out */
    uint64_t rows_taken;
    edge owed;           /* A row may stand for more edges than the one that take_row() gives: */
    uint64_t owed_count; /* so many of this one. */
    int min_fields;

    /* For edge lists */
    int max_fields;
    uint64_t first_line; /* the line that set those two */
    char separator;      /* the header's, or 0 */
    edge_columns columns;
    edge_shape shape;
    const char *dictionary;             /* what follows the "{" of the row's attributes, or NULL */
    char weight_key[COLUMN_NAME_BYTES]; /* of the first row's attributes, or "" */
    uint64_t undirected_rows;
    uint64_t loops;
    uint64_t asymmetry; /* The hashes of the edges, less those of their reverses. */
} edge_reader;

/* Reads as far as the first edge. Borrows `file`, which may be a pipe, `name` and the options'
 * strings. Close the reader even if this fails. */
int edge_reader_open(edge_reader *reader, FILE *file, const char *name,
                     const edge_options *options);
void edge_reader_close(edge_reader *reader);

/* Returns 1 and an edge, 0 at the end, or a negative errno with the file and line in its error. */
int edge_reader_next(edge_reader *reader, edge *result);

/* Returns -EINVAL if there are options that only an edge list takes. */
int edge_options_refuse(const edge_options *options, const char *name);

/* Reads a finite real number from a field of a row with this separator. `what` names it. */
int edge_real(const text_reader *text, const char *field, char separator, const char *what,
              double *value);

/* ---- For the formats ---- */

/* Reads a weight, and holds it to the reader's use. */
int edge_weight(const edge_reader *reader, const char *field, double *weight);

/* Splits the current line into `row` and `dictionary`. */
int edge_split_row(edge_reader *reader);

/* Adds a clause to the note. */
void edge_note(edge_reader *reader, const char *format, ...) __attribute__((format(printf, 2, 3)));

bool matrix_market_is_banner(const char *line);
int matrix_market_start(edge_reader *reader); /* at the banner */

/* Reads from the start of the file, and calls one of the two formats' start functions. */
int edge_preamble_read(edge_reader *reader);

/* At the first row, with `columns` and `declared` set. */
int edge_list_start(edge_reader *reader);

#endif
