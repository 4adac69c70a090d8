#include "formats/vertex_values.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "headrace/headrace.h"

typedef struct value_reader {
    text_reader text;
    fields row;
    const csr_graph *graph;
    double *values; /* NaN until read */
    uint32_t count;
    int columns;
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
    int status = field_unsigned(text, reader->row.at[0], "vertex", &id);
    if (status)
        return status;
    if (!csr_find(reader->graph, id, vertex))
        return text_error(text, "the graph has no vertex %" PRIu64, id);
    if (!isnan(reader->values[*vertex]))
        return text_error(text, "the vertex %" PRIu64 " has a value already", id);
    return 0;
}

static int take_row(value_reader *reader) {
    const fields *row = &reader->row;
    if (!reader->columns) {
        reader->columns = row->filled;
        const char *last = row->at[row->filled - 1];
        if (row->filled > 2)
            return text_error(&reader->text, "expected a value, or a vertex and a value");
        if (!field_starts_number(row->at[0]) && !field_starts_number(last) && !field_is_real(last))
            return 0; /* a header */
    }
    if (row->filled != reader->columns)
        return text_error(&reader->text, "expected %d fields as on the first line, but found %d",
                          reader->columns, row->filled);
    uint32_t vertex = 0;
    int status = take_vertex(reader, &vertex);
    if (status)
        return status;
    ++reader->count;
    return edge_real(&reader->text, row->at[row->filled - 1], row->separator, "value",
                     &reader->values[vertex]);
}

int vertex_values_read(const char *name, const csr_graph *graph, double *values) {
    FILE *file = fopen(name, "rbe");
    if (!file)
        return file_error("open", name);
    for (uint32_t vertex = 0; vertex < graph->vertex_count; ++vertex)
        values[vertex] = NAN;
    value_reader reader = {.graph = graph, .values = values};
    int status = text_open(&reader.text, file, name);
    while (!status && (status = fields_next(&reader.text, 0, &reader.row)) > 0)
        status = take_row(&reader);
    if (!status && reader.count < graph->vertex_count)
        status = hr_set_error(-EINVAL, "%s has %" PRIu32 " values for %" PRIu32 " vertices", name,
                              reader.count, graph->vertex_count);
    text_close(&reader.text);
    fclose(file);
    return status;
}
