#include "apps/graph/formats/edge_declarations.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "apps/graph/formats/vertex_map.h"
#include "headrace/headrace.h"

enum {
    KEPT_WORDS = 4,
    WORD_BYTES = 32
};

/* A line's first words, without punctuation, so also as a spreadsheet has saved them. */
typedef struct words {
    char at[KEPT_WORDS][WORD_BYTES];
    int count;
    bool mentions_undirected;
} words;

static void split_words(const char *line, words *found) {
    static const char between[] = " \t#%,;:=\"'().";
    static const char *const both_ways[] = {"undirected", "symmetric", NULL};
    *found = (words){0};
    for (size_t length; (length = strcspn(line += strspn(line, between), between));
         line += length) {
        char later[WORD_BYTES];
        char *word = found->count < KEPT_WORDS ? found->at[found->count] : later;
        snprintf(word, WORD_BYTES, "%.*s", (int)length, line);
        ++found->count;
        found->mentions_undirected |= field_is_one_of(word, both_ways);
    }
}

static bool is_word(const char *word, const char *other) {
    return strcasecmp(word, other) == 0;
}

static bool read_count(const char *word, uint64_t *count) {
    *count = strtoull(word, NULL, 10);
    return *word && !word[strspn(word, "0123456789")];
}

static int declare_direction(edge_declarations *declared, const text_reader *text, bool directed) {
    uint64_t contrary = directed ? declared->undirected_line : declared->directed_line;
    if (contrary)
        return text_error(text,
                          "this line and line %" PRIu64 " disagree on whether the graph is "
                          "directed; remove one",
                          contrary);
    *(directed ? &declared->directed_line : &declared->undirected_line) = text->line_number;
    return 0;
}

/* "% FORMAT WEIGHTS" */
static int read_konect(edge_declarations *declared, const text_reader *text, const words *line) {
    static const char *const counting[] = {"unweighted", "positive", NULL};
    static const char *const weighing[] = {"posweighted", "multiposweighted", "signed",
                                           "multisigned", "weighted",         "multiweighted",
                                           NULL};
    const char *kind = line->at[1];
    declared->konect_line = text->line_number;
    declared->bipartite = is_word(line->at[0], "bip");
    declared->has_multiplicities = field_is_one_of(kind, counting);
    declared->has_weights = field_is_one_of(kind, weighing);
    if (is_word(kind, "dynamic"))
        return text_error(text, "KONECT's 'dynamic' says that rows add and remove edges over time; "
                                "list the edges of one moment");
    if (*kind && !declared->has_multiplicities && !declared->has_weights)
        return text_error(text, FIELD_FORMAT " is not one of KONECT's kinds of weight", kind);
    return declare_direction(declared, text, is_word(line->at[0], "asym"));
}

static int declare_counts(edge_declarations *declared, const text_reader *text, uint64_t rows,
                          uint64_t vertices, uint64_t targets) {
    if (vertices > MAX_VERTICES || targets > MAX_VERTICES ||
        (declared->bipartite && vertices + targets > MAX_VERTICES))
        return text_error(text, "the graph has more than %u vertices", MAX_VERTICES);
    declared->counts_line = text->line_number;
    declared->rows = rows;
    declared->vertices = declared->bipartite || vertices > targets ? vertices : targets;
    declared->targets = declared->bipartite ? targets : 0;
    return 0;
}

int edge_declarations_read(edge_declarations *declared, const text_reader *text) {
    static const char *const formats[] = {"sym", "asym", "bip", NULL};
    words line;
    split_words(text->line, &line);
    const char *first = line.at[0];
    bool has_percent = text->line[strspn(text->line, " \t\"")] == '%';
    if (has_percent && line.count <= 2 && field_is_one_of(first, formats))
        return read_konect(declared, text, &line);

    uint64_t rows = 0;
    uint64_t vertices = 0;
    uint64_t targets = 0;
    /* KONECT's "% ROWS SOURCES TARGETS" */
    if (has_percent && declared->konect_line && !declared->counts_line &&
        read_count(first, &rows) && line.count == 3 && read_count(line.at[1], &vertices) &&
        read_count(line.at[2], &targets))
        return declare_counts(declared, text, rows, vertices, targets);
    /* SNAP's "# Nodes: N Edges: M" */
    if (!declared->konect_line && line.count == KEPT_WORDS && is_word(first, "nodes") &&
        read_count(line.at[1], &vertices) && is_word(line.at[2], "edges") &&
        read_count(line.at[3], &rows))
        return declare_counts(declared, text, rows, vertices, 0);
    /* SNAP's "# Undirected graph: ...", or "# directed: false" */
    if (is_word(first, "directed") || is_word(first, "undirected"))
        return declare_direction(declared, text,
                                 is_word(first, "directed") != field_is_false(line.at[1]));
    if (line.mentions_undirected)
        declared->mention_line = text->line_number;
    return 0;
}

int edge_declarations_find_isolated(const edge_declarations *declared, const char *name,
                                    uint64_t count, uint64_t min, uint64_t max,
                                    uint64_t *first_id) {
    /* KONECT's ids are known from the start. */
    if (!declared->counts_line || declared->konect_line || count == declared->vertices)
        return 0;
    *first_id = min != 0;
    if (count < declared->vertices && (min ? max == declared->vertices : max < declared->vertices))
        return 1;
    return hr_set_error(-EINVAL,
                        "%s:%" PRIu64 ": %" PRIu64
                        " vertices are declared, but the edges name %" PRIu64
                        "%s; remove this line to read the edges as they are",
                        name, declared->counts_line, declared->vertices, count,
                        count < declared->vertices ? ", and do not show the ids of the rest" : "");
}
