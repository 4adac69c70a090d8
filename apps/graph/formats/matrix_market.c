/* Matrix Market coordinate files. Every stored entry (i, j) is an edge from i to j, whatever its
 * value. */
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "apps/graph/formats/edges.h"
#include "apps/graph/formats/vertex_map.h"

enum {
    BANNER_FIELDS = 5, /* %%MatrixMarket matrix coordinate real general */
    SIZE_FIELDS = 3,
    INDEX_FIELDS = 2
};

typedef struct keyword {
    const char *name;
    int meaning;
} keyword;

static const keyword objects[] = {{"matrix", 0}, {NULL, 0}};
static const keyword layouts[] = {{"coordinate", 0}, {NULL, 0}};
/* How many numbers follow an entry's indices. */
static const keyword value_types[] = {{"pattern", 0}, {"integer", 1}, {"unsigned-integer", 1},
                                      {"real", 1},    {"double", 1},  {"complex", 2},
                                      {NULL, 0}};
/* The sign of each entry's mirror image, if the file leaves that out. */
static const keyword symmetries[] = {
    {"general", 0}, {"symmetric", 1}, {"skew-symmetric", -1}, {"hermitian", 1}, {NULL, 0}};

bool matrix_market_is_banner(const char *line) {
    static const char word[] = "MatrixMarket";
    /* Some collections write a single %. A comment may start with the word too, after a space. */
    line += strspn(line, "\t\"");
    return *line == '%' && strncasecmp(line + strspn(line, "%"), word, strlen(word)) == 0;
}

static int look_up(const edge_reader *reader, int column, const keyword *words,
                   const char *expected, int *meaning) {
    const char *field = reader->row.at[column];
    for (; words->name; ++words)
        if (strcasecmp(field, words->name) == 0) {
            *meaning = words->meaning;
            return 0;
        }
    return text_error(&reader->text,
                      "the Matrix Market banner says " FIELD_FORMAT " where a graph needs %s",
                      field, expected);
}

static int take_banner(edge_reader *reader) {
    for (char *tab = reader->text.line; (tab = strchr(tab, '\t'));)
        *tab = ' ';
    int status = fields_split(&reader->text, 0, &reader->row);
    if (status)
        return status;
    if (reader->row.filled != BANNER_FIELDS)
        return text_error(&reader->text, "expected a banner of five words, such as "
                                         "'%%%%MatrixMarket matrix coordinate real general'");
    int values = 0;
    int mirrored = 0;
    if ((status = look_up(reader, 1, objects, "'matrix'", &values)) ||
        (status = look_up(reader, 2, layouts, "'coordinate'", &values)) ||
        (status = look_up(reader, 3, value_types, "pattern, integer, real or complex", &values)) ||
        (status = look_up(reader, 4, symmetries, "general, symmetric, skew-symmetric or hermitian",
                          &mirrored)))
        return status;
    reader->min_fields = INDEX_FIELDS + values;
    reader->set.symmetric = mirrored;
    reader->set.skew = mirrored < 0;
    reader->set.weighted = values && reader->options.weights;
    if (values > 1 && reader->options.weights)
        return text_error(&reader->text,
                          "complex values cannot be weights; --unweighted ignores them");
    return 0;
}

static int take_sizes(edge_reader *reader) {
    text_reader *text = &reader->text;
    fields *row = &reader->row;
    int status = fields_next(text, 0, row);
    if (status < 0)
        return status;
    if (!status || row->filled != SIZE_FIELDS)
        return text_error(text, "expected the numbers of rows, columns and entries");
    uint64_t columns = 0;
    if ((status = field_unsigned(text, row->at[0], "number of rows", &reader->set.vertex_count)) ||
        (status = field_unsigned(text, row->at[1], "number of columns", &columns)) ||
        (status = field_unsigned(text, row->at[2], "number of entries", &reader->declared.rows)))
        return status;
    if (columns != reader->set.vertex_count)
        return text_error(text,
                          "a graph needs a square matrix, but this is %" PRIu64 " by %" PRIu64,
                          reader->set.vertex_count, columns);
    if (columns > MAX_VERTICES)
        return text_error(text, "the graph has more than %u vertices", MAX_VERTICES);
    return 0;
}

static int take_index(const edge_reader *reader, int column, uint64_t *index) {
    int status = field_unsigned(&reader->text, reader->row.at[column], "index", index);
    if (!status && (!*index || *index > reader->set.vertex_count))
        return text_error(&reader->text,
                          "the index %" PRIu64 " is out of bounds: indices run from 1 to %" PRIu64,
                          *index, reader->set.vertex_count);
    return status;
}

static int take_row(edge_reader *reader, edge *result) {
    const text_reader *text = &reader->text;
    const fields *row = &reader->row;
    if (reader->rows_taken == reader->declared.rows)
        return text_error(text, "there are more entries than the %" PRIu64 " declared",
                          reader->declared.rows);
    if (row->filled != reader->min_fields)
        return text_error(text, "expected %d fields as the banner says, but found %d",
                          reader->min_fields, row->filled);
    for (int i = INDEX_FIELDS; i < row->filled; ++i)
        if (!field_is_real(row->at[i]))
            return text_error(text, "the value " FIELD_FORMAT " is not a number", row->at[i]);
    int status = take_index(reader, 0, &result->from);
    if (status || (status = take_index(reader, 1, &result->to)) || !reader->set.weighted)
        return status;
    return edge_weight(reader, row->at[INDEX_FIELDS], &result->weight);
}

static int check_end(edge_reader *reader) {
    if (reader->rows_taken == reader->declared.rows)
        return 0;
    return text_error(&reader->text,
                      "the file is truncated: it ends after %" PRIu64 " of its %" PRIu64 " entries",
                      reader->rows_taken, reader->declared.rows);
}

int matrix_market_start(edge_reader *reader) {
    reader->take_row = take_row;
    reader->check_end = check_end;
    reader->declared = (edge_declarations){0};
    reader->separator = 0;
    reader->set.declares_vertices = true;
    reader->set.first_id = 1;
    int status = edge_options_refuse(&reader->options, reader->text.name);
    return status || (status = take_banner(reader)) ? status : take_sizes(reader);
}
