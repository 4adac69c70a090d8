/* The rows of an edge list: a source, a target and perhaps a weight on each. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "apps/graph/formats/csr_hash.h"
#include "apps/graph/formats/edge_attributes.h"
#include "headrace/headrace.h"

enum {
    MULTIPLICITY_COLUMN = 2,
    MAX_MULTIPLICITY = 1 << 24 /* which keeps a time from passing for one */
};

static const char *field_at(const fields *row, int column) {
    return column != NO_COLUMN && column < row->filled ? row->at[column] : "";
}

/* ---- Vertices ------------------------------------------------------------------------------- */

static int check_declared_id(const edge_reader *reader, uint64_t id, uint64_t maximum) {
    if (id && id <= maximum)
        return 0;
    return text_error(&reader->text,
                      "the vertex %" PRIu64 " is out of bounds: line %" PRIu64
                      " declares ids from 1 to %" PRIu64,
                      id, reader->declared.counts_line, maximum);
}

static int take_vertices(const edge_reader *reader, edge *result) {
    const text_reader *text = &reader->text;
    const edge_declarations *declared = &reader->declared;
    uint64_t offset = reader->options.target_offset;
    int status = 0;
    if ((status = field_unsigned(text, field_at(&reader->row, reader->columns.from), "vertex",
                                 &result->from)) ||
        (status = field_unsigned(text, field_at(&reader->row, reader->columns.to), "vertex",
                                 &result->to)))
        return status;
    if (declared->konect_line && declared->counts_line &&
        ((status = check_declared_id(reader, result->from, declared->vertices)) ||
         (status = check_declared_id(
              reader, result->to, declared->bipartite ? declared->targets : declared->vertices))))
        return status;
    if (__builtin_add_overflow(result->to, offset, &result->to))
        return text_error(text, "with --target-offset, the target does not fit in 64 bits");
    if (declared->bipartite && (result->from > offset || result->to == offset))
        return text_error(text, "--target-offset does not put every target above every source");
    return 0;
}

/* ---- Weights -------------------------------------------------------------------------------- */

/* A column that might hold the vertices or the weights is not passed over in silence. */
static int refuse_doubtful_columns(const edge_reader *reader, unsigned doubt) {
    for (int i = 0; i < reader->row.filled; ++i) {
        const char *field = reader->row.at[i];
        uint64_t id = 0;
        if (!(reader->columns.doubts[i] & doubt))
            continue;
        if (doubt == MAY_BE_VERTEX && !field_unsigned(&reader->text, field, "vertex", &id))
            return text_error(&reader->text,
                              "column %d may or may not hold vertices; to tell the columns "
                              "apart, " COLUMNS_ADVICE,
                              i + 1);
        if (doubt == MAY_BE_WEIGHT && (field_is_real(field) || (*field == '{' && field[1] != '}')))
            return text_error(&reader->text,
                              "column %d may or may not hold weights; give --weight NAME, "
                              "--columns or --unweighted",
                              i + 1);
    }
    return 0;
}

/* The row's weight as text, or "". */
static int find_weight(const edge_reader *reader, edge_attribute *attribute, const char **weight) {
    *weight = field_at(&reader->row, reader->columns.weight);
    *attribute->key = '\0';
    if (!reader->dictionary || !reader->options.weights || (**weight && reader->columns.named))
        return 0;
    int status = edge_attributes_find_weight(&reader->text, reader->dictionary,
                                             reader->options.weight_name, attribute);
    if (status || !*attribute->key)
        return status;
    if (**weight)
        return text_error(&reader->text,
                          "both the third column and the attribute " FIELD_FORMAT
                          " could be the weight; give --weight NAME or --columns",
                          attribute->key);
    *weight = attribute->value;
    return 0;
}

static int take_weight(const edge_reader *reader, edge *result) {
    const text_reader *text = &reader->text;
    edge_attribute attribute;
    const char *weight = NULL;
    int status = find_weight(reader, &attribute, &weight);
    if (status)
        return status;
    if (reader->set.weighted && *weight && strcmp(attribute.key, reader->weight_key) != 0)
        return text_error(text, "this edge's weight has another name than the first edge's; give "
                                "--weight NAME");
    if (reader->set.weighted)
        return edge_weight(reader, weight, &result->weight);
    if (*weight && !field_is_real(weight))
        return text_error(text, "the weight " FIELD_FORMAT " is not a number", weight);
    if (!reader->options.weights)
        return 0;
    if (*weight)
        return text_error(text, "this edge has a weight, but that on line %" PRIu64 " has none",
                          reader->first_line);
    return reader->row.filled > 2 ? refuse_doubtful_columns(reader, MAY_BE_WEIGHT) : 0;
}

/* ---- Rows that stand for several edges ------------------------------------------------------ */

static int take_multiplicity(edge_reader *reader, const edge *result) {
    const char *field = field_at(&reader->row, MULTIPLICITY_COLUMN);
    uint64_t count = 1;
    if (*field && (field_unsigned(&reader->text, field, "count", &count) || !count ||
                   count > MAX_MULTIPLICITY))
        return text_error(&reader->text,
                          "line %" PRIu64
                          " declares that the third column counts edges, but " FIELD_FORMAT
                          " is no count from 1 to %d; if it is something else, "
                          "give --columns",
                          reader->declared.konect_line, field, MAX_MULTIPLICITY);
    reader->owed = *result;
    reader->owed_count = count - 1;
    return 0;
}

static int take_direction(edge_reader *reader, const edge *result) {
    static const char *const both_ways[] = {"undirected", "mutual", NULL};
    static const char *const one_way[] = {"directed", NULL};
    static const char *const unclear[] = {"mixed", NULL};
    const char *type = field_at(&reader->row, reader->columns.type);
    if (field_is_one_of(type, unclear) || (reader->set.symmetric && field_is_one_of(type, one_way)))
        return text_error(&reader->text,
                          "the type " FIELD_FORMAT " leaves the edge's direction in doubt; correct "
                          "it, or give --undirected",
                          type);
    if (reader->set.symmetric ||
        !(field_is_one_of(type, both_ways) ||
          field_is_false(field_at(&reader->row, reader->columns.directed))))
        return 0;
    if (!reader->undirected_rows++)
        edge_note(reader, "rows that are marked undirected go both ways");
    reader->owed = (edge){result->to, result->from, result->weight};
    reader->owed_count = result->from != result->to;
    return 0;
}

static uint64_t hash_edge(uint64_t from, uint64_t to, double weight) {
    uint64_t words[] = {from, to, 0};
    memcpy(&words[2], &weight, sizeof weight);
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof words / sizeof *words; ++i)
        hash = csr_hash(csr_hash(hash + 1, (uint32_t)words[i]), (uint32_t)(words[i] >> 32));
    return hash;
}

/* Some files that call themselves undirected list both directions. KONECT's never do, but may
 * have two edges between one pair. */
static bool may_list_reverses(const edge_reader *reader) {
    return (reader->set.symmetric || reader->declared.mention_line) &&
           !reader->declared.konect_line;
}

static bool is_unnamed(const edge_reader *reader) {
    return !reader->columns.named && !reader->declared.konect_line && !reader->dictionary;
}

static int take_row(edge_reader *reader, edge *result) {
    const fields *row = &reader->row;
    const edge_columns *columns = &reader->columns;
    /* This catches lines cut short, adjacency lists, and separators inside numbers. */
    if (row->count < reader->min_fields || row->filled > reader->max_fields)
        return text_error(&reader->text, "expected %d fields as on line %" PRIu64 ", but found %d",
                          reader->min_fields, reader->first_line, row->filled);
    int status = 0;
    if ((is_unnamed(reader) && (status = edge_shape_add(&reader->shape, &reader->text, row))) ||
        (status = take_vertices(reader, result)) || (status = take_weight(reader, result)))
        return status;
    if (may_list_reverses(reader)) {
        reader->loops += result->from == result->to;
        reader->asymmetry += hash_edge(result->from, result->to, result->weight) -
                             hash_edge(result->to, result->from, result->weight);
    }
    if (reader->declared.has_multiplicities)
        return take_multiplicity(reader, result);
    if (reader->options.undirected ||
        (columns->type == NO_COLUMN && columns->directed == NO_COLUMN))
        return 0;
    return take_direction(reader, result);
}

/* ---- The start and the end ------------------------------------------------------------------ */

static int check_end(edge_reader *reader) {
    const edge_declarations *declared = &reader->declared;
    uint64_t rows = reader->rows_taken;
    if (!rows && !reader->set.declares_vertices)
        return hr_set_error(-EINVAL, "%s has no edges", reader->text.name);
    bool both_ways = may_list_reverses(reader) && !reader->asymmetry;
    if (declared->mention_line && !both_ways && !reader->options.undirected) {
        text_reader line = reader->text;
        line.line_number = declared->mention_line;
        return text_error(&line, "this may say that the graph is undirected; give --undirected, or "
                                 "start the file with '# Directed graph'");
    }
    reader->set.has_reverses = both_ways || (rows && reader->undirected_rows == rows);
    if (!declared->counts_line || rows == declared->rows ||
        (both_ways && (rows + reader->loops) / 2 == declared->rows))
        return edge_shape_end(&reader->shape, &reader->text);
    return text_error(&reader->text,
                      "the file %s %" PRIu64 " edges, but line %" PRIu64 " declares %" PRIu64
                      "; if that is meant, remove that line",
                      rows < declared->rows ? "is truncated: it ends after" : "has", rows,
                      declared->counts_line, declared->rows);
}

static void settle_direction(edge_reader *reader) {
    static const char *const types[] = {"directed", "undirected", NULL};
    edge_declarations *declared = &reader->declared;
    edge_columns *columns = &reader->columns;
    /* Such a value shows the column, whatever its name. */
    for (int i = 0; reader->row_waits && i < reader->row.filled; ++i)
        if (field_is_one_of(reader->row.at[i], types))
            columns->type = i;
    reader->set.symmetric = declared->undirected_line;
    if (reader->set.symmetric)
        edge_note(reader, "line %" PRIu64 " says that edges go both ways",
                  declared->undirected_line);
    if (reader->set.symmetric || declared->directed_line ||
        field_is_one_of(field_at(&reader->row, columns->type), types) ||
        columns->directed != NO_COLUMN)
        declared->mention_line = 0;
}

static int settle_vertices(edge_reader *reader) {
    const edge_declarations *declared = &reader->declared;
    uint64_t offset = reader->options.target_offset;
    text_reader line = reader->text;
    line.line_number = declared->konect_line;
    if (declared->bipartite && (!offset || offset < declared->vertices)) {
        char minimum[sizeof "18446744073709551615"] = "LARGEST-SOURCE";
        if (declared->counts_line)
            snprintf(minimum, sizeof minimum, "%" PRIu64, declared->vertices);
        return text_error(&line,
                          "the graph is bipartite, so source 1 and target 1 are two vertices; give "
                          "--target-offset %s to number the targets after the sources",
                          minimum);
    }
    if (declared->konect_line && declared->counts_line &&
        offset == (declared->bipartite ? declared->vertices : 0)) {
        reader->set.declares_vertices = true;
        reader->set.first_id = 1;
        reader->set.vertex_count = declared->vertices + declared->targets;
    }
    return 0;
}

static int settle_weights(edge_reader *reader) {
    const edge_options *options = &reader->options;
    edge_columns *columns = &reader->columns;
    edge_declarations *declared = &reader->declared;
    declared->has_multiplicities &= !columns->named;
    if (!columns->named && (declared->has_multiplicities || options->weight_name))
        columns->weight = NO_COLUMN;
    if (!options->weights || !reader->row_waits)
        return 0;
    edge_attribute attribute;
    const char *weight = NULL;
    int status = find_weight(reader, &attribute, &weight);
    if (status)
        return status;
    if (options->weight_name && columns->weight == NO_COLUMN && !*attribute.key)
        return text_error(&reader->text, "no column or attribute is named " FIELD_FORMAT,
                          options->weight_name);
    if (*attribute.key)
        edge_note(reader, "edges weigh their attribute " FIELD_FORMAT, attribute.key);
    snprintf(reader->weight_key, sizeof reader->weight_key, "%s", attribute.key);
    reader->set.weighted =
        *weight || (columns->weight != NO_COLUMN && (columns->named || declared->has_weights));
    return 0;
}

int edge_list_start(edge_reader *reader) {
    reader->take_row = take_row;
    reader->check_end = check_end;
    settle_direction(reader);
    int status = 0;
    if ((status = settle_vertices(reader)) || (status = settle_weights(reader)) ||
        !reader->row_waits)
        return status;
    return refuse_doubtful_columns(reader, MAY_BE_VERTEX);
}
