/* Edge lists: a source, a target and perhaps a weight on each line, under an optional header. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "formats/edges.h"

enum {
    NO_COLUMN = -1,
    NAME_BYTES = 32,
    DEFAULT_WEIGHT_COLUMN = 2
};

static const char *const source_names[] = {"source", "src", "from", "start", "origin", NULL};
static const char *const target_names[] = {"target", "dst", "to",          "end",
                                           "dest",   "tgt", "destination", NULL};
static const char *const weight_names[] = {"weight", NULL};
/* These count only where weights are needed, and no column is called "weight". */
static const char *const other_weight_names[] = {"cost", "distance", "dist", "length", "value",
                                                 "val",  "weights",  "wt",   "w",      NULL};
/* Columns that often stand before the vertices, and may hold whole numbers too. */
static const char *const other_names[] = {"",       "edge",  "index", "idx",       "unnamed0",
                                          "weight", "value", "time",  "timestamp", NULL};

/* Whether a column has one of these names, in any case, with any punctuation, and perhaps with an
 * ending as in "FromNodeId". */
static bool is_named(const char *field, const char *const *names) {
    static const char *const endings[] = {"", "id", "node", "nodeid", "vertex", "vertexid", NULL};
    char plain[NAME_BYTES] = "";
    for (size_t length = 0; *field && length + 1 < sizeof plain; ++field)
        if (isalnum((unsigned char)*field) || (unsigned char)*field > '~')
            plain[length++] = (char)tolower((unsigned char)*field);
    for (; *names; ++names)
        for (const char *const *ending = endings; *ending; ++ending)
            if (strncmp(plain, *names, strlen(*names)) == 0 &&
                strcmp(plain + strlen(*names), *ending) == 0)
                return true;
    return false;
}

static int find_column(const edge_reader *reader, const char *const *names, int *column) {
    const fields *row = &reader->row;
    *column = NO_COLUMN;
    for (int i = 0; i < row->filled; ++i) {
        if (!is_named(row->at[i], names))
            continue;
        if (*column != NO_COLUMN)
            return text_error(&reader->text,
                              "both " FIELD_FORMAT " and " FIELD_FORMAT
                              " could be the %s column; rename one",
                              row->at[*column], row->at[i], names[0]);
        *column = i;
    }
    return 0;
}

/* Whether nothing in the header speaks against finding a vertex in its usual place. */
static bool fits_place(const fields *row, int found, int place) {
    if (found != NO_COLUMN)
        return found == place;
    return row->filled == 2 || !is_named(row->at[place], other_names);
}

static int settle_weight_column(edge_reader *reader) {
    const fields *row = &reader->row;
    int *column = &reader->weight_column;
    int status = *column == NO_COLUMN ? find_column(reader, other_weight_names, column) : 0;
    if (*column == reader->from_column || *column == reader->to_column)
        *column = NO_COLUMN;
    reader->set.weighted = *column != NO_COLUMN;
    for (int i = 0; i < row->filled; ++i)
        reader->may_weigh[i] = !reader->set.weighted && i != reader->from_column &&
                               i != reader->to_column && !is_named(row->at[i], other_names);
    return status;
}

/* A column of numbers that might be the weights is not passed over in silence. */
static int refuse_doubtful_columns(const edge_reader *reader) {
    for (int i = 0; i < reader->row.filled; ++i)
        if (reader->may_weigh[i] && field_is_real(reader->row.at[i]))
            return text_error(&reader->text,
                              "column %d may or may not hold weights; name a column 'weight', or "
                              "give --unweighted",
                              i + 1);
    return 0;
}

static int take_header(edge_reader *reader) {
    const fields *row = &reader->row;
    int status = 0;
    if ((status = find_column(reader, source_names, &reader->from_column)) ||
        (status = find_column(reader, target_names, &reader->to_column)) ||
        (status = find_column(reader, weight_names, &reader->weight_column)))
        return status;
    if (reader->from_column == NO_COLUMN || reader->to_column == NO_COLUMN) {
        if (!fits_place(row, reader->from_column, 0) || !fits_place(row, reader->to_column, 1))
            return text_error(&reader->text, "the header does not show which columns hold the "
                                             "vertices; name them 'source' and 'target'");
        reader->from_column = 0;
        reader->to_column = 1;
    }
    if (reader->weights && (status = settle_weight_column(reader)))
        return status;
    reader->separator = row->separator;
    char note[EDGE_NOTE_BYTES];
    snprintf(note, sizeof note,
             "line %" PRIu64 " is a header; edges go from " FIELD_FORMAT " to " FIELD_FORMAT,
             reader->text.line_number, row->at[reader->from_column], row->at[reader->to_column]);
    if (reader->set.weighted)
        snprintf(note + strlen(note), sizeof note - strlen(note), ", and weigh " FIELD_FORMAT,
                 row->at[reader->weight_column]);
    text_escape(reader->note, sizeof reader->note, note, strlen(note));
    return 0;
}

static const char *weight_field(const edge_reader *reader) {
    int column = reader->weight_column;
    return column != NO_COLUMN && column < reader->row.filled ? reader->row.at[column]
                                                              : reader->attribute;
}

static int take_row(const edge_reader *reader, edge *result) {
    const text_reader *text = &reader->text;
    const fields *row = &reader->row;
    /* This catches lines cut short, adjacency lists, and separators inside numbers. */
    if (row->count < reader->least_fields || row->filled > reader->most_fields)
        return text_error(text, "expected %d fields as on line %" PRIu64 ", but found %d",
                          reader->least_fields, reader->first_line, row->filled);
    int status = 0;
    if ((status = field_unsigned(text, row->at[reader->from_column], "vertex", &result->from)) ||
        (status = field_unsigned(text, row->at[reader->to_column], "vertex", &result->to)))
        return status;
    const char *weight = weight_field(reader);
    if (reader->set.weighted)
        return edge_weight(reader, weight, &result->weight);
    if (*weight && !field_is_real(weight))
        return text_error(text, "the weight " FIELD_FORMAT " is not a number", weight);
    if (*weight && reader->weights)
        return text_error(text, "this edge has a weight, but that on line %" PRIu64 " has none",
                          reader->first_line);
    return reader->weights && row->filled > 2 ? refuse_doubtful_columns(reader) : 0;
}

int edge_list_start(edge_reader *reader) {
    const fields *row = &reader->row;
    if (row->filled < 2)
        return text_error(&reader->text,
                          "expected two vertices, separated by blanks, a comma or a semicolon, but "
                          "found " FIELD_FORMAT,
                          row->at[0]);
    reader->take_row = take_row;
    reader->least_fields = row->filled;
    reader->most_fields = row->count;
    reader->first_line = reader->text.line_number;
    /* A line with any number in it is data, so that a mistyped first edge is not dropped. */
    for (int i = 0; i < row->filled; ++i)
        reader->row_waits |= field_starts_number(row->at[i]);
    if (!reader->row_waits)
        return take_header(reader);
    reader->to_column = 1;
    reader->weight_column = DEFAULT_WEIGHT_COLUMN;
    reader->set.weighted = reader->weights && *weight_field(reader);
    return 0;
}
