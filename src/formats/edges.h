/* Reads the edges of a graph from text, one at a time: an edge list or a Matrix Market file,
 * whichever the content is. docs/graphs.md gives the forms. */
#ifndef FORMATS_EDGES_H
#define FORMATS_EDGES_H

#include "formats/fields.h"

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

/* What is known of a graph before its first edge. */
typedef struct edge_set {
    /* Declared vertices count up from `first_id`. Otherwise they are the ids that edges name. */
    bool declares_vertices;
    uint64_t vertex_count;
    uint64_t first_id;
    bool weighted;
    bool symmetric;    /* each edge stands for its reverse too, */
    bool skew;         /* with the weight negated */
    bool has_reverses; /* each edge's reverse is among the edges */
} edge_set;

typedef struct edge_reader {
    text_reader text;
    edge_set set;
    char note[EDGE_NOTE_BYTES]; /* how a header row was understood, for the user to see; or "" */

    /* The rest is private to the formats. */
    int (*take_row)(const struct edge_reader *reader, edge *result);
    weight_use weights;
    fields row;
    char attribute[EDGE_NUMBER_BYTES]; /* the weight in the row's NetworkX dictionary, or "" */
    bool row_waits;                    /* `row` has been read, but not yet given out */
    uint64_t rows_taken;
    uint64_t rows_promised; /* where the file declares its vertices */
    char separator;
    int from_column;
    int to_column;
    int weight_column;           /* or -1 */
    bool may_weigh[MOST_FIELDS]; /* the columns of unknown meaning, where none has the weights */
    int least_fields;
    int most_fields;
    uint64_t first_line; /* the line that set those two */
} edge_reader;

/* Reads as far as the first edge. Borrows `file`, which may be a pipe, and `name`. Close the reader
 * even if this fails. */
int edge_reader_open(edge_reader *reader, FILE *file, const char *name, weight_use weights);
void edge_reader_close(edge_reader *reader);

/* Gives 1 and an edge, 0 at the end, or a negative errno with the file and line in its error. */
int edge_reader_next(edge_reader *reader, edge *result);

/* Reads a finite real number from a field of a row with this separator. `what` names it. */
int edge_real(const text_reader *text, const char *field, char separator, const char *what,
              double *value);

/* For the formats: reads a weight, and holds it to the reader's use. */
int edge_weight(const edge_reader *reader, const char *field, double *weight);

/* For edges.c. Each format starts on the file's first line that means something. */
bool matrix_market_is_banner(const char *line);
int matrix_market_start(edge_reader *reader);
int edge_list_start(edge_reader *reader);

#endif
