/* Reads the edges of a graph from text, one at a time: an edge list or a Matrix Market file,
 * whichever the content is. docs/command-line.md gives the forms. */
#ifndef FORMATS_EDGES_H
#define FORMATS_EDGES_H

#include "formats/fields.h"

enum {
    EDGE_NOTE_BYTES = 256
};

/* In the file's own ids. */
typedef struct edge {
    uint64_t from;
    uint64_t to;
} edge;

typedef struct edge_reader {
    text_reader text;
    /* Where the file declares its vertices, they are 1 to `vertex_count`. Otherwise they are the
     * ids that its edges name. */
    bool declares_vertices;
    uint64_t vertex_count;
    bool symmetric;             /* each edge stands for its reverse too */
    char note[EDGE_NOTE_BYTES]; /* how a header row was understood, for the user to see; or "" */

    /* The rest is private to the formats. */
    int (*take_row)(const struct edge_reader *reader, edge *result);
    fields row;
    bool row_waits; /* `row` has been read, but not yet given out */
    uint64_t rows_taken;
    uint64_t rows_promised; /* where the file declares its vertices */
    char separator;
    int from_column;
    int to_column;
    int weight_column; /* or -1 */
    int least_fields;
    int most_fields;
    uint64_t first_line; /* the line that set those two */
} edge_reader;

/* Reads as far as the first edge. Borrows `file`, which may be a pipe, and `name`. Close the reader
 * even if this fails. */
int edge_reader_open(edge_reader *reader, FILE *file, const char *name);
void edge_reader_close(edge_reader *reader);

/* Gives 1 and an edge, 0 at the end, or a negative errno with the file and line in its error. */
int edge_reader_next(edge_reader *reader, edge *result);

/* For edges.c. Each format starts on the file's first line that means something. */
bool matrix_market_is_banner(const char *line);
int matrix_market_start(edge_reader *reader);
int edge_list_start(edge_reader *reader);

#endif
