#include "formats/edges.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formats/files.h"
#include "headrace/headrace.h"

/* Splitting drops a dictionary such as {'weight': 0.5}, so its weight is saved first. NumPy's
 * numbers stand there as np.float64(0.5). */
static int split_row(edge_reader *reader) {
    static const char key[] = "'weight': ";
    const char *value = reader->weights ? strchr(reader->text.line, '{') : NULL;
    *reader->attribute = '\0';
    if (value && !reader->separator && (value = strstr(value, key))) {
        value += strlen(key);
        if (value[strcspn(value, "(,}")] == '(')
            value = strchr(value, '(') + 1;
        snprintf(reader->attribute, sizeof reader->attribute, "%.*s", (int)strcspn(value, "),}"),
                 value);
    }
    return fields_split(&reader->text, reader->separator, &reader->row);
}

/* As fields_next(). */
static int next_row(edge_reader *reader) {
    int status = 0;
    while ((status = text_next(&reader->text)) > 0)
        if (!text_is_comment(&reader->text) && ((status = split_row(reader)) || reader->row.filled))
            return status ? status : 1;
    return status;
}

/* "#,source,target" may be a header whose first column numbers the rows. Gives its number of
 * fields, or 0 for any other comment. */
static int fields_of_comment(edge_reader *reader) {
    const char *line = reader->text.line;
    if (line[0] != '#' || !line[1] || !strchr(",;\t", line[1]))
        return 0;
    int count = fields_split(&reader->text, line[1], &reader->row) ? 0 : reader->row.filled;
    reader->row.filled = 0;
    return count;
}

int edge_reader_open(edge_reader *reader, FILE *file, const char *name, weight_use weights) {
    *reader = (edge_reader){.weights = weights};
    text_reader *text = &reader->text;
    int comment_fields = 0;
    int status = text_open(text, file, name);
    while (!status && !reader->row.filled && (status = text_next(text)) > 0) {
        if (matrix_market_is_banner(text->line))
            return matrix_market_start(reader);
        bool skip = text_is_comment(text);
        if (skip)
            comment_fields = fields_of_comment(reader);
        status = skip ? 0 : split_row(reader);
    }
    if (status || !reader->row.filled)
        return status;
    /* As an edge list, its line of sizes would pass for an edge. */
    if (has_suffix(name, ".mtx"))
        return text_error(text, "the %%%%MatrixMarket banner is missing; add it, or rename the "
                                "file if it is an edge list");
    if (!(status = edge_list_start(reader)) && reader->row_waits && comment_fields > 2 &&
        comment_fields == reader->row.filled)
        return text_error(text, "the '#' line above may be a header whose first column numbers the "
                                "rows; rename that column 'index', or remove the line");
    return status;
}

void edge_reader_close(edge_reader *reader) {
    text_close(&reader->text);
}

static int check_end(const edge_reader *reader) {
    if (!reader->set.declares_vertices && !reader->rows_taken)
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
        int found = next_row(reader);
        if (found <= 0)
            return found ? found : check_end(reader);
    }
    reader->row_waits = false;
    result->weight = 1;
    int status = reader->take_row(reader, result);
    ++reader->rows_taken;
    return status ? status : 1;
}

/* As in "1,234". Those who separate fields by semicolons do so for their decimal comma. */
static bool may_group_thousands(const char *field, char separator) {
    static const char digits[] = "0123456789";
    field += *field == '-' || *field == '+';
    size_t whole = strspn(field, digits);
    return separator != ';' && *field != '0' && whole && whole <= 3 && field[whole] == ',' &&
           strspn(field + whole + 1, digits) == 3 && !field[whole + 4];
}

int edge_real(const text_reader *text, const char *field, char separator, const char *what,
              double *value) {
    char plain[EDGE_NUMBER_BYTES];
    size_t length = strlen(field);
    if (!length)
        return text_error(text, "the %s is missing", what);
    if (!field_is_real(field) || length >= sizeof plain)
        return text_error(text, "the %s " FIELD_FORMAT " is not a number", what, field);
    if (may_group_thousands(field, separator))
        return text_error(text,
                          "the %s " FIELD_FORMAT " is ambiguous, as its comma may separate "
                          "thousands; write a decimal point, or digits alone",
                          what, field);
    memcpy(plain, field, length + 1);
    for (char *mark = plain; (mark = strpbrk(mark, ",dD"));)
        *mark = *mark == ',' ? '.' : 'e';
    *value = strtod(plain, NULL);
    if (!isfinite(*value))
        return text_error(text, "the %s " FIELD_FORMAT " is not finite", what, field);
    return 0;
}

int edge_weight(const edge_reader *reader, const char *field, double *weight) {
    int status = edge_real(&reader->text, field, reader->row.separator, "weight", weight);
    if (status || reader->weights != WEIGHTS_NOT_NEGATIVE)
        return status;
    if (*weight < 0 || (*weight > 0 && reader->set.skew))
        return text_error(&reader->text,
                          "the weight " FIELD_FORMAT " %s negative, which shortest paths do not "
                          "allow",
                          field, *weight < 0 ? "is" : "has a mirror image that is");
    return 0;
}
