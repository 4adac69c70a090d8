/* What stands above the first edge: comments, titles, and a header, which may be a comment too. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "apps/graph/formats/edges.h"
#include "headrace/headrace.h"
#include "tensorfile/files.h"

enum {
    MAX_TITLES = 32
};

/* How likely a comment is to name the columns. */
typedef enum naming {
    NAMES_NOTHING,
    NAMES_IF_AS_MANY, /* if it has as many words as a row has fields */
    NAMES_VERTICES
} naming;

typedef struct preamble {
    edge_reader *reader;
    bool has_header;
    /* The last of the comments that are most likely to name the columns */
    naming comment_naming;
    char *comment;
    uint64_t comment_line;
} preamble;

static int count_numbers(const fields *row) {
    int count = 0;
    for (int i = 0; i < row->filled; ++i)
        count += field_starts_number(row->at[i]);
    return count;
}

static bool has_known_name(const fields *row) {
    for (int i = 0; i < row->filled; ++i)
        if (*row->at[i] && edge_column_kind(row->at[i]) != COLUMN_UNKNOWN)
            return true;
    return false;
}

static bool has_letter_or_digit(const char *word) {
    while (*word && !isalnum((unsigned char)*word))
        ++word;
    return *word;
}

/* Between blanks, not every word is a name: "source -> target", "roads from A to B". */
static void drop_conjunctions(fields *row) {
    int kept = 0;
    for (int i = 0; i < row->filled; ++i) {
        const char *word = row->at[i];
        bool joins = strcasecmp(word, "to") == 0 && kept && i + 1 < row->filled &&
                     strcasecmp(row->at[kept - 1], "from") && strcasecmp(row->at[i + 1], "from");
        if (row->separator != ' ' ||
            (!joins && has_letter_or_digit(word) && strcasecmp(word, "and")))
            row->at[kept++] = word;
    }
    row->count = row->filled = kept;
}

/* ---- Column names in a comment -------------------------------------------------------------- */

/* Splits what follows the comment's mark, and any label such as "Columns:". */
static bool split_comment(text_reader *comment, fields *names) {
    char *line = comment->line + strspn(comment->line, " \t");
    line += strspn(line, "#%");
    line += *line && strchr(",;\t", *line);
    char *colon = line + strcspn(line, ":,;\t");
    if (*colon == ':' && (colon[1] == ' ' || colon[1] == '\t'))
        line = colon + 2;
    comment->line = line;
    if (fields_split(comment, 0, names))
        return false;
    drop_conjunctions(names);
    return names->filled > 1 && !count_numbers(names);
}

static naming judge_comment(const fields *names) {
    static const char *const prose[] = {"the", "of",   "with", "by",    "for",     "in",    "is",
                                        "are", "over", "list", "graph", "network", "edges", NULL};
    if (edge_columns_show_vertices(names))
        return NAMES_VERTICES;
    bool are_symbols = true; /* as "h r t" and "drug_id gene_id" are */
    for (int i = 0; i < names->filled; ++i) {
        if (field_is_one_of(names->at[i], prose))
            return NAMES_NOTHING;
        are_symbols &= strlen(names->at[i]) <= 2 || strchr(names->at[i], '_');
    }
    return are_symbols || names->separator != ' ' || has_known_name(names) ? NAMES_IF_AS_MANY
                                                                           : NAMES_NOTHING;
}

static int keep_comment(preamble *above) {
    text_reader comment = above->reader->text;
    char *copy = text_copy_line(&comment);
    if (!copy)
        return -ENOMEM;
    fields names;
    naming found = split_comment(&comment, &names) ? judge_comment(&names) : NAMES_NOTHING;
    if (!found || found < above->comment_naming) {
        free(copy);
        return 0;
    }
    free(above->comment);
    above->comment = copy;
    above->comment_naming = found;
    above->comment_line = comment.line_number;
    /* By itself, "0,5;1;2" would be split at its decimal comma. */
    if (!above->has_header)
        above->reader->separator = found == NAMES_VERTICES && names.separator == ';' ? ';' : 0;
    return 0;
}

static int take_names(edge_reader *reader, const text_reader *text, const fields *names) {
    const edge_options *options = &reader->options;
    const edge_columns *columns = &reader->columns;
    int status = edge_columns_from_header(&reader->columns, text, names, options->weights,
                                          options->weight_name);
    if (status)
        return status;
    edge_note(reader, "line %" PRIu64 " is a header", text->line_number);
    if (options->columns)
        return 0;
    bool weighs = options->weights && columns->weight != NO_COLUMN;
    edge_note(reader, "edges go from " FIELD_FORMAT " to " FIELD_FORMAT "%s%.48s%s",
              names->at[columns->from], names->at[columns->to], weighs ? ", and weigh '" : "",
              weighs ? names->at[columns->weight] : "", weighs ? "'" : "");
    return 0;
}

/* Whether the first two names that mean something are the source and the target, in that order. */
static bool speaks_of_usual_order(const fields *names) {
    column_kind expected = COLUMN_SOURCE;
    for (int i = 0; i < names->filled && expected <= COLUMN_TARGET; ++i) {
        column_kind kind = edge_column_kind(names->at[i]);
        if (kind == expected)
            ++expected;
        else if (kind != COLUMN_UNKNOWN && kind != COLUMN_OTHER)
            return false;
    }
    return true;
}

/* With the first row in the reader. */
static int take_comment(const preamble *above) {
    edge_reader *reader = above->reader;
    const fields *row = &reader->row;
    text_reader comment = reader->text;
    comment.line = above->comment;
    comment.line_number = above->comment_line;
    bool mark_is_cell = comment.line[0] == '#' && strchr(",;\t", comment.line[1]);
    fields names;
    split_comment(&comment, &names);
    if (names.filled >= row->filled && names.filled <= row->count)
        return take_names(reader, &comment, &names);
    if (reader->options.columns)
        return 0;
    if (mark_is_cell && names.filled + 1 == row->filled)
        return text_error(&reader->text, "the '#' line above may be a header whose first column "
                                         "numbers the rows; " COLUMNS_ADVICE);
    if (above->comment_naming != NAMES_VERTICES)
        return 0;
    if (names.filled < row->filled && (names.filled > 2 || !speaks_of_usual_order(&names)))
        return take_names(reader, &comment, &names);
    if (!speaks_of_usual_order(&names))
        return text_error(&comment, "this has %d names for %d columns; " COLUMNS_ADVICE,
                          names.filled, row->filled);
    /* The last name may have several words: "source target travel time". */
    if (names.filled < row->filled || edge_column_kind(names.at[0]) != COLUMN_SOURCE ||
        edge_column_kind(names.at[1]) != COLUMN_TARGET)
        return 0;
    names.filled = row->filled;
    return take_names(reader, &comment, &names);
}

/* ---- Titles --------------------------------------------------------------------------------- */

/* A line that is neither a comment nor empty. */
typedef struct line_shape {
    uint64_t number;
    int filled;
    bool has_blanks_between;
    bool is_prose; /* It does not start with a number, and has one at most. */
    bool has_known_name;
} line_shape;

static bool has_vertices(const edge_reader *reader) {
    const fields *row = &reader->row;
    const edge_columns *columns = &reader->columns;
    return columns->from < row->filled && columns->to < row->filled &&
           field_is_real(row->at[columns->from]) && field_is_real(row->at[columns->to]);
}

/* Only what can be neither a mistyped edge nor a header is passed over. */
static bool is_title(const line_shape *line, const fields *first_edge, bool is_last) {
    if (!line->is_prose || line->filled == 1)
        return line->is_prose;
    return line->has_blanks_between && !(is_last && line->has_known_name) &&
           (line->filled > first_edge->count ||
            (line->filled < first_edge->filled && first_edge->separator != ' '));
}

/* Looks ahead from the current line, and returns the number of the first line that is no title. */
static int pass_titles(edge_reader *reader, uint64_t *start) {
    text_reader *text = &reader->text;
    fields *row = &reader->row;
    line_shape lines[MAX_TITLES];
    int count = 0;
    int status = 1;
    *start = text->line_number;
    for (; status > 0 && count < MAX_TITLES; status = text_can_keep(text) ? text_next(text) : 0) {
        if (text_is_comment(text))
            continue;
        bool is_prose = !field_starts_number(text->line + strspn(text->line, " \t\""));
        if (edge_split_row(reader)) {
            lines[count++] = (line_shape){text->line_number, 1, true, is_prose, false};
        } else if (has_vertices(reader)) {
            int i = 0;
            while (i < count && is_title(&lines[i], row, i + 1 == count))
                ++i;
            *start = i < count ? lines[i].number : text->line_number;
            break;
        } else if (row->filled) {
            int numbers = count_numbers(row);
            lines[count++] = (line_shape){text->line_number, row->filled, row->separator == ' ',
                                          is_prose && numbers < 2, has_known_name(row)};
            drop_conjunctions(row);
            if (!numbers && edge_columns_show_vertices(row)) {
                *start = text->line_number;
                break;
            }
        }
    }
    return status < 0 ? status : 0;
}

/* ---- The whole ------------------------------------------------------------------------------ */

static int take_header(preamble *above) {
    edge_reader *reader = above->reader;
    above->has_header = true;
    reader->separator = reader->row.separator;
    return take_names(reader, &reader->text, &reader->row);
}

/* The first line that is no comment, no title and not empty sets the number of fields. */
static int take_first_line(preamble *above) {
    edge_reader *reader = above->reader;
    const fields *row = &reader->row;
    if (row->filled < 2)
        return text_error(&reader->text,
                          "expected two vertices, separated by blanks, a comma or a semicolon, but "
                          "found " FIELD_FORMAT,
                          row->at[0]);
    reader->min_fields = row->filled;
    reader->max_fields = row->count;
    reader->first_line = reader->text.line_number;
    /* A line with any number in it is data, so that a mistyped first edge is not dropped. */
    if (!count_numbers(row))
        return take_header(above);
    return above->comment ? take_comment(above) : 0;
}

/* Returns 1 at the first row, or at a Matrix Market banner, and 0 if the file has neither. */
static int find_first_row(preamble *above) {
    edge_reader *reader = above->reader;
    text_reader *text = &reader->text;
    uint64_t start = 0;
    int status = 0;
    while (!status && (status = text_next(text)) > 0) {
        bool is_comment = text_is_comment(text);
        if (matrix_market_is_banner(text->line))
            break;
        if (is_comment || text->line_number < start) {
            if (!(status = edge_declarations_read(&reader->declared, text)) && is_comment)
                status = keep_comment(above);
        } else if (!text->line[strspn(text->line, " \t")]) {
            status = 0;
        } else if (!start) {
            if (!(status = text_keep(text)) && !(status = pass_titles(reader, &start)))
                text_rewind(text);
        } else if (!(status = edge_split_row(reader)) && reader->row.filled) {
            bool after_header = above->has_header;
            if (!after_header && (status = take_first_line(above)))
                break;
            if (after_header || !above->has_header) {
                reader->row_waits = true;
                return 1;
            }
        }
    }
    return status;
}

int edge_preamble_read(edge_reader *reader) {
    const edge_options *options = &reader->options;
    preamble above = {.reader = reader};
    edge_columns_default(&reader->columns);
    int status = options->columns ? edge_columns_parse(&reader->columns, options->columns) : 0;
    if (!status)
        status = find_first_row(&above);
    free(above.comment);
    if (status < 0 && reader->row.count == MAX_FIELDS)
        return hr_set_error(status, "%s; write one edge on each line", hr_last_error());
    if (status < 0)
        return status;
    if (status && !reader->row_waits)
        return matrix_market_start(reader);
    /* As an edge list, its line of sizes would pass for an edge. */
    if (status && has_suffix(reader->text.name, ".mtx"))
        return text_error(&reader->text,
                          "the %%%%MatrixMarket banner is missing; add it, or rename "
                          "the file if it is an edge list");
    return edge_list_start(reader);
}
