#include "apps/graph/formats/edge_columns.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <strings.h>

#include "headrace/headrace.h"

enum {
    MAX_NAMES = 16
};

static const struct {
    column_kind kind;
    const char *names[MAX_NAMES];
} vocabulary[] = {
    {COLUMN_SOURCE, {"source", "src", "from", "start", "origin"}},
    {COLUMN_TARGET, {"target", "dst", "to", "end", "dest", "tgt", "destination"}},
    {COLUMN_WEIGHT, {"weight"}},
    {COLUMN_MEASURE,
     {"cost", "distance", "dist", "length", "value", "val", "weights", "wt", "w", "edgeweight",
      "edgew"}},
    {COLUMN_ATTRIBUTE,
     {"relation", "rel", "predicate", "type", "edgetype", "label", "sign", "rating", "score",
      "count", "capacity", "directed", "key", "year"}},
    {COLUMN_OTHER, {"", "edge", "index", "idx", "unnamed0", "time", "timestamp", "ts", "date"}}};

column_kind edge_column_kind(const char *name) {
    static const char *const endings[] = {"",       "id",     "nid",      "node",
                                          "nodeid", "vertex", "vertexid", NULL};
    char plain[COLUMN_NAME_BYTES] = "";
    for (size_t length = 0; *name && length + 1 < sizeof plain; ++name)
        if (isalnum((unsigned char)*name) || (unsigned char)*name > '~')
            plain[length++] = (char)tolower((unsigned char)*name);
    for (size_t i = 0; i < sizeof vocabulary / sizeof *vocabulary; ++i)
        for (const char *const *stem = vocabulary[i].names; *stem; ++stem)
            if (strncmp(plain, *stem, strlen(*stem)) == 0 &&
                field_is_one_of(plain + strlen(*stem), endings))
                return vocabulary[i].kind;
    return COLUMN_UNKNOWN;
}

/* Whether the names differ in one place, where they count up: "u" and "v", "id1" and "id2". */
static bool are_successive(const char *first, const char *second) {
    while (*first && *first == *second)
        ++first, ++second;
    return *first && *second && *first + 1 == *second && strcmp(first + 1, second + 1) == 0;
}

/* Names that go on counting, such as R's "V1,V2,V3", say nothing. */
static bool starts_with_pair(const fields *names) {
    if (names->filled < 2 || !isalpha((unsigned char)*names->at[0]))
        return false;
    if (names->filled > 2 && edge_column_kind(names->at[2]) == COLUMN_UNKNOWN &&
        (are_successive(names->at[1], names->at[2]) || strcmp(names->at[1], names->at[2]) == 0))
        return false;
    return are_successive(names->at[0], names->at[1]) || strcmp(names->at[0], names->at[1]) == 0;
}

bool edge_columns_show_vertices(const fields *names) {
    bool source = false;
    bool target = false;
    for (int i = 0; i < names->filled; ++i) {
        column_kind kind = edge_column_kind(names->at[i]);
        source |= kind == COLUMN_SOURCE;
        target |= kind == COLUMN_TARGET;
    }
    return (source && target) || starts_with_pair(names);
}

void edge_columns_default(edge_columns *columns) {
    *columns =
        (edge_columns){.from = 0, .to = 1, .weight = 2, .type = NO_COLUMN, .directed = NO_COLUMN};
}

int edge_columns_parse(edge_columns *columns, const char *list) {
    static const char *const words[] = {"source", "target", "weight", "_"};
    enum {
        WORDS = sizeof words / sizeof *words
    };
    edge_columns_default(columns);
    columns->from = columns->to = columns->weight = NO_COLUMN;
    columns->named = true;
    int *const places[WORDS] = {&columns->from, &columns->to, &columns->weight, NULL};
    const char *at = list;
    for (int column = 0; at; ++column) {
        size_t length = strcspn(at, ",");
        size_t word = 0;
        while (word < WORDS &&
               (strlen(words[word]) != length || strncasecmp(at, words[word], length)))
            ++word;
        if (word == WORDS || (places[word] && *places[word] != NO_COLUMN))
            break;
        if (places[word])
            *places[word] = column;
        at = at[length] ? at + length + 1 : NULL;
    }
    if (!at && columns->from != NO_COLUMN && columns->to != NO_COLUMN)
        return 0;
    return hr_set_error(-EINVAL,
                        "--columns: '%s' must list 'source', 'target' and perhaps 'weight' once "
                        "each, with '_' for any other column",
                        list);
}

typedef struct header {
    const text_reader *text;
    const fields *names;
    edge_columns *columns;
} header;

static bool is_vertex(const edge_columns *columns, int column) {
    return column == columns->from || column == columns->to;
}

/* Passes over the columns that are known to hold the vertices. */
static int find_column(const header *head, column_kind kind, const char *what, int *column) {
    int found = NO_COLUMN;
    for (int i = 0; i < head->names->filled; ++i) {
        if (is_vertex(head->columns, i) || edge_column_kind(head->names->at[i]) != kind)
            continue;
        if (found != NO_COLUMN)
            return text_error(head->text,
                              "both " FIELD_FORMAT " and " FIELD_FORMAT
                              " could be the %s column; " COLUMNS_ADVICE,
                              head->names->at[found], head->names->at[i], what);
        found = i;
    }
    *column = found;
    return 0;
}

static int find_name(const fields *names, const char *name) {
    for (int i = 0; i < names->filled; ++i)
        if (strcasecmp(names->at[i], name) == 0)
            return i;
    return NO_COLUMN;
}

static void doubt_vertices(const header *head) {
    for (int i = 0; i < head->names->filled; ++i)
        if (!is_vertex(head->columns, i) && edge_column_kind(head->names->at[i]) == COLUMN_UNKNOWN)
            head->columns->doubts[i] |= MAY_BE_VERTEX;
}

/* Whether nothing in the header speaks against finding a vertex in its usual place. */
static bool fits_place(const fields *names, int found, int place) {
    if (found != NO_COLUMN)
        return found == place;
    return names->filled == 2 || starts_with_pair(names) ||
           edge_column_kind(names->at[place]) == COLUMN_UNKNOWN;
}

static int find_vertices(const header *head) {
    const fields *names = head->names;
    edge_columns *columns = head->columns;
    columns->from = columns->to = NO_COLUMN;
    int status = 0;
    if ((status = find_column(head, COLUMN_SOURCE, "source", &columns->from)) ||
        (status = find_column(head, COLUMN_TARGET, "target", &columns->to)))
        return status;
    if (columns->from != NO_COLUMN && columns->to != NO_COLUMN) {
        /* In "u,v,from,to" and "caller,callee,start,end", those are times. */
        if (columns->from > 1 && columns->to > 1 &&
            (starts_with_pair(names) || strcasecmp(names->at[columns->from], "start") == 0))
            doubt_vertices(head);
        return 0;
    }
    if (!fits_place(names, columns->from, 0) || !fits_place(names, columns->to, 1))
        return text_error(
            head->text,
            "the header does not show which columns hold the vertices; " COLUMNS_ADVICE);
    columns->from = 0;
    columns->to = 1;
    if (!starts_with_pair(names))
        doubt_vertices(head);
    return 0;
}

static int find_weight(const header *head, bool weighs) {
    edge_columns *columns = head->columns;
    int status = find_column(head, COLUMN_WEIGHT, "weight", &columns->weight);
    if (status || !weighs || columns->weight != NO_COLUMN ||
        (status = find_column(head, COLUMN_MEASURE, "weight", &columns->weight)) ||
        columns->weight != NO_COLUMN)
        return status;
    for (int i = 0; i < MAX_FIELDS; ++i)
        if (!is_vertex(columns, i) &&
            (i >= head->names->filled || edge_column_kind(head->names->at[i]) != COLUMN_OTHER))
            columns->doubts[i] |= MAY_BE_WEIGHT;
    return 0;
}

int edge_columns_from_header(edge_columns *columns, const text_reader *text, const fields *names,
                             bool weighs, const char *weight_name) {
    const header head = {text, names, columns};
    columns->type = find_name(names, "type");
    columns->directed = find_name(names, "directed");
    int status = 0;
    if (!columns->named && !(status = find_vertices(&head)) && !weight_name)
        status = find_weight(&head, weighs);
    if (weight_name)
        columns->weight = find_name(names, weight_name);
    if (columns->weight != NO_COLUMN && columns->weight < names->filled)
        columns->doubts[columns->weight] = 0;
    columns->named = true;
    return status;
}
