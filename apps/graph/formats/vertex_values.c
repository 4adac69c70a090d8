#include "apps/graph/formats/vertex_values.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "headrace/headrace.h"

typedef struct value_reader {
    text_reader text;
    fields row;
    const csr_graph *graph;
    double *values; /* NaN until read */
    uint32_t count;
    int columns;
    int vertex_column; /* 1 under a header such as "value,vertex" */
} value_reader;

static int take_vertex(const value_reader *reader, uint32_t *vertex) {
    const text_reader *text = &reader->text;
    *vertex = reader->count;
    if (reader->columns == 1)
        return *vertex < reader->graph->vertex_count
                   ? 0
                   : text_error(text, "there are more values than the %" PRIu32 " vertices",
                                *vertex);
    uint64_t id = 0;
    int status = field_unsigned(text, reader->row.at[reader->vertex_column], "vertex", &id);
    if (status)
        return status;
    if (!csr_find(reader->graph, id, vertex))
        return text_error(text, "the graph has no vertex %" PRIu64, id);
    if (!isnan(reader->values[*vertex]))
        return text_error(text, "the vertex %" PRIu64 " has a value already", id);
    return 0;
}

/* Lines of words above the values are titles and a header. Were one a mistyped value, the count
 * of the values would show it. */
static bool pass_words(value_reader *reader) {
    static const char *const vertex_names[] = {"id",        "vertex",  "node",
                                               "vertex_id", "node_id", NULL};
    static const char *const value_names[] = {"value", "val", "x", "weight", "rank", "score", NULL};
    const fields *row = &reader->row;
    if (field_starts_number(row->at[0]) || field_is_real(row->at[0]))
        return false;
    if (row->filled == 2 && field_is_one_of(row->at[0], value_names) &&
        field_is_one_of(row->at[1], vertex_names))
        reader->vertex_column = 1;
    return true;
}

static int take_row(value_reader *reader) {
    const fields *row = &reader->row;
    if (!reader->columns) {
        if (pass_words(reader))
            return 0;
        reader->columns = row->filled;
        if (row->filled > 2)
            return text_error(&reader->text, "expected a value, or a vertex and a value");
    }
    if (row->filled != reader->columns)
        return text_error(&reader->text, "expected %d fields as on the first line, but found %d",
                          reader->columns, row->filled);
    uint32_t vertex = 0;
    int status = take_vertex(reader, &vertex);
    if (status)
        return status;
    ++reader->count;
    return edge_real(&reader->text, row->at[row->filled == 2 && !reader->vertex_column],
                     row->separator, "value", &reader->values[vertex]);
}

/* The header may be a comment, as numpy.savetxt() writes it. */
static int take_line(value_reader *reader) {
    text_reader *text = &reader->text;
    bool is_comment = text_is_comment(text);
    if (is_comment && reader->columns)
        return 0;
    text->line += is_comment ? strspn(text->line, "#% \t") : 0;
    int status = fields_split(text, 0, &reader->row);
    if (status || !reader->row.filled)
        return is_comment ? 0 : status;
    if (!is_comment)
        return take_row(reader);
    pass_words(reader);
    return 0;
}

int vertex_values_read(const char *name, const csr_graph *graph, double *values) {
    FILE *file = fopen(name, "rbe");
    if (!file)
        return file_error("open", name);
    for (uint32_t vertex = 0; vertex < graph->vertex_count; ++vertex)
        values[vertex] = NAN;
    value_reader reader = {.graph = graph, .values = values};
    int status = text_open(&reader.text, file, name);
    while (!status && (status = text_next(&reader.text)) > 0)
        status = take_line(&reader);
    if (!status && reader.count < graph->vertex_count)
        status = hr_set_error(-EINVAL, "%s has %" PRIu32 " values for %" PRIu32 " vertices", name,
                              reader.count, graph->vertex_count);
    text_close(&reader.text);
    fclose(file);
    return status;
}
