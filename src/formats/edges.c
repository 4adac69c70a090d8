#include "formats/edges.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "formats/files.h"
#include "headrace/headrace.h"

/* Excel reads, and some exports write, a first line such as "sep=;". */
static bool names_separator(const char *line) {
    return strncasecmp(line, "sep=", strlen("sep=")) == 0 && strlen(line) == strlen("sep=;");
}

int edge_reader_open(edge_reader *reader, FILE *file, const char *name) {
    *reader = (edge_reader){0};
    text_reader *text = &reader->text;
    int status = text_open(text, file, name);
    while (!status && !reader->row.filled && (status = text_next(text)) > 0) {
        if (matrix_market_is_banner(text->line))
            return matrix_market_start(reader);
        bool skip = text_is_comment(text) || names_separator(text->line);
        status = skip ? 0 : fields_split(text, 0, &reader->row);
    }
    if (status || !reader->row.filled)
        return status;
    /* As an edge list, its line of sizes would pass for an edge. */
    if (has_suffix(name, ".mtx"))
        return text_error(text, "the %%%%MatrixMarket banner is missing; add it, or rename the "
                                "file if it is an edge list");
    return edge_list_start(reader);
}

void edge_reader_close(edge_reader *reader) {
    text_close(&reader->text);
}

static int check_end(const edge_reader *reader) {
    if (!reader->declares_vertices && !reader->rows_taken)
        return hr_set_error(-EINVAL, "%s has no edges", reader->text.name);
    if (reader->rows_taken < reader->rows_promised)
        return text_error(&reader->text,
                          "the file is truncated: it ends after %" PRIu64 " of its %" PRIu64
                          " entries",
                          reader->rows_taken, reader->rows_promised);
    return 0;
}

int edge_reader_next(edge_reader *reader, edge *result) {
    if (!reader->row_waits) {
        int found = fields_next(&reader->text, reader->separator, &reader->row);
        if (found <= 0)
            return found ? found : check_end(reader);
    }
    reader->row_waits = false;
    int status = reader->take_row(reader, result);
    ++reader->rows_taken;
    return status ? status : 1;
}
