#include "apps/graph/formats/edges.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "headrace/headrace.h"

int edge_split_row(edge_reader *reader) {
    char *line = reader->text.line;
    char *brace = strpbrk(line, "#%{");
    reader->dictionary = NULL;
    /* Under a header with other separators than blanks, it would be a cell's text. */
    if (brace && *brace == '{' && (!reader->separator || reader->separator == ' ') &&
        field_starts_number(line + strspn(line, " \t")) && strchr(" \t,;", brace[-1])) {
        *brace = '\0';
        reader->dictionary = brace + 1;
    }
    return fields_split(&reader->text, reader->separator, &reader->row);
}

/* As fields_next(). */
static int next_row(edge_reader *reader) {
    int status = 0;
    while ((status = text_next(&reader->text)) > 0)
        if (!text_is_comment(&reader->text) &&
            ((status = edge_split_row(reader)) || reader->row.filled))
            return status ? status : 1;
    return status;
}

void edge_note(edge_reader *reader, const char *format, ...) {
    char clause[EDGE_NOTE_BYTES] = "; ";
    size_t used = strlen(reader->note);
    size_t start = used ? strlen(clause) : 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(clause + start, sizeof clause - start, format, arguments);
    va_end(arguments);
    text_escape(reader->note + used, sizeof reader->note - used, clause, strlen(clause));
}

int edge_options_refuse(const edge_options *options, const char *name) {
    if (!options->columns && !options->weight_name && !options->target_offset)
        return 0;
    return hr_set_error(-EINVAL,
                        "%s is not an edge list, so it takes no --columns, --weight or "
                        "--target-offset",
                        name);
}

int edge_reader_open(edge_reader *reader, FILE *file, const char *name,
                     const edge_options *options) {
    *reader = (edge_reader){.options = *options};
    int status = text_open(&reader->text, file, name);
    return status ? status : edge_preamble_read(reader);
}

void edge_reader_close(edge_reader *reader) {
    text_close(&reader->text);
}

int edge_reader_next(edge_reader *reader, edge *result) {
    if (reader->owed_count) {
        --reader->owed_count;
        *result = reader->owed;
        return 1;
    }
    if (!reader->row_waits) {
        int found = next_row(reader);
        if (found <= 0)
            return found ? found : reader->check_end(reader);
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
    if (status || reader->options.weights != WEIGHTS_NOT_NEGATIVE)
        return status;
    if (*weight < 0 || (*weight > 0 && reader->set.skew))
        return text_error(&reader->text,
                          "the weight " FIELD_FORMAT " %s negative, which shortest paths do not "
                          "allow",
                          field, *weight < 0 ? "is" : "has a mirror image that is");
    return 0;
}
