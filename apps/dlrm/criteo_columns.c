#include "apps/dlrm/criteo_columns.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    NO_COLUMN = -1,
    NAME_BYTES = 32,
    HASH_DIGITS = 8,
    MAX_HASH_DIGITS = 16,
    KINDS = 2
};

static const struct {
    int first;
    int count;
    char letter;
    const char *stems[8];
} kinds[KINDS] = {
    {0, CRITEO_COUNTS, 'I', {"i", "int", "integer", "integerfeature", "intfeature", "dense"}},
    {CRITEO_COUNTS,
     CRITEO_CATEGORIES,
     'C',
     {"c", "cat", "categorical", "categoricalfeature", "catfeature", "sparse"}}};

bool criteo_is_missing(const char *cell) {
    static const char *const words[] = {"NA",   "N/A",  "#N/A", "<NA>", "NaN",
                                        "NULL", "None", "\\N",  NULL};
    return !*cell || (!isxdigit((unsigned char)*cell) && field_is_one_of(cell, words));
}

bool criteo_read_hash(const char *cell, uint64_t *hash) {
    if (cell[0] == '0' && (cell[1] == 'x' || cell[1] == 'X'))
        cell += 2;
    size_t digits = 0;
    for (*hash = 0; isxdigit((unsigned char)cell[digits]); ++digits) {
        int digit = tolower((unsigned char)cell[digits]);
        *hash = *hash << 4 | (uint64_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
    }
    return digits && digits <= MAX_HASH_DIGITS && !cell[digits];
}

/* The number in a name such as "I7" or "cat_12", if it is of that kind; otherwise -1. */
static long number_in_name(const char *cell, int kind) {
    char stem[NAME_BYTES] = "";
    for (size_t length = 0; *cell && !isdigit((unsigned char)*cell); ++cell)
        if (isalpha((unsigned char)*cell) && length + 1 < sizeof stem)
            stem[length++] = *cell;
    char *end = NULL;
    long number = strtol(cell, &end, 10);
    return *cell && !*end && field_is_one_of(stem, kinds[kind].stems) ? number : -1;
}

static int count_names(const fields *cells, int kind, long minimum, long maximum) {
    int count = 0;
    for (int i = 0; i < cells->filled; ++i) {
        long number = number_in_name(cells->at[i], kind);
        count += number >= minimum && number <= maximum;
    }
    return count;
}

static int place_kind(const text_reader *text, const fields *cells, int kind, int *features) {
    long base = count_names(cells, kind, 0, 0) ? 0 : 1;
    for (int i = 0; i < kinds[kind].count; ++i)
        features[i] = NO_COLUMN;
    for (int i = 0; i < cells->filled; ++i) {
        long feature = number_in_name(cells->at[i], kind) - base;
        if (feature >= kinds[kind].count || (feature >= 0 && features[feature] != NO_COLUMN))
            return text_error(text, "the column " FIELD_FORMAT " is one too many of its kind",
                              cells->at[i]);
        if (feature >= 0)
            features[feature] = i;
    }
    for (int i = 0; i < kinds[kind].count; ++i)
        if (features[i] == NO_COLUMN)
            return text_error(text, "the header has no column %c%ld", kinds[kind].letter, i + base);
    return 0;
}

int criteo_read_header(const text_reader *text, const fields *cells, criteo_columns *columns) {
    static const char *const label_names[] = {"label", "click", "clicked", "target", NULL};
    /* The name of a category could be a short hash, but that of a count could not. */
    if (count_names(cells, 0, 0, CRITEO_COUNTS) < 2)
        return 0;
    *columns = (criteo_columns){.label = NO_COLUMN, .count = cells->filled};
    for (int i = 0; i < cells->filled; ++i)
        if (field_is_one_of(cells->at[i], label_names))
            columns->label = i;
    int status = 0;
    for (int kind = 0; kind < KINDS && !status; ++kind)
        status = place_kind(text, cells, kind, columns->features + kinds[kind].first);
    return status ? status : 1;
}

static bool is_usual_hash(const char *cell) {
    uint64_t hash = 0;
    return strlen(cell) == HASH_DIGITS && criteo_read_hash(cell, &hash);
}

bool criteo_is_other_header(const fields *cells) {
    if (cells->filled < CRITEO_FEATURES)
        return false;
    bool names = true;
    bool numbers = true;
    int first = !*cells->at[0]; /* A data frame's index has no name. */
    for (int i = first; i < cells->filled; ++i) {
        const char *cell = cells->at[i];
        char *end = NULL;
        names = names && !criteo_is_missing(cell) && !field_is_real(cell) && !is_usual_hash(cell);
        numbers = numbers && *cell && strtol(cell, &end, 10) == i - first && !*end;
    }
    return names || numbers;
}

criteo_columns criteo_columns_after(int leading) {
    /* A lone leading column may be an id, which is a number too. */
    criteo_columns columns = {.label = leading - 1, .count = leading + CRITEO_FEATURES};
    for (int i = 0; i < CRITEO_FEATURES; ++i)
        columns.features[i] = leading + i;
    return columns;
}

void criteo_weigh(criteo_evidence *evidence, const fields *cells) {
    evidence->widest = cells->count > evidence->widest ? cells->count : evidence->widest;
    for (int i = 0; i < cells->filled; ++i) {
        const char *cell = cells->at[i];
        uint64_t hash = 0;
        if (criteo_is_missing(cell))
            continue;
        bool is_count = field_is_real(cell);
        bool is_hash = criteo_read_hash(cell, &hash);
        for (int leading = 0; leading <= CRITEO_MAX_LEADING && leading <= i; ++leading) {
            int feature = i - leading;
            bool fits = feature < CRITEO_COUNTS ? is_count : feature < CRITEO_FEATURES && is_hash;
            evidence->misfits[leading] += !fits;
            evidence->odd_hashes[leading] |=
                fits && feature >= CRITEO_COUNTS && !is_usual_hash(cell);
        }
    }
}

/* The width alone does not tell, as empty cells at the end of every line may have been cut off. */
int criteo_judge(const criteo_evidence *evidence) {
    uint64_t minimum = UINT64_MAX;
    for (int i = 0; i <= CRITEO_MAX_LEADING; ++i)
        minimum = evidence->misfits[i] < minimum ? evidence->misfits[i] : minimum;
    unsigned best = 0;
    unsigned usual = 0;
    for (int i = 0; i <= CRITEO_MAX_LEADING; ++i) {
        best |= (unsigned)(evidence->misfits[i] == minimum) << i;
        usual |= (unsigned)!evidence->odd_hashes[i] << i;
    }
    int by_width = evidence->widest - CRITEO_FEATURES;
    if (best & usual)
        best &= usual;
    else if (by_width >= 0 && by_width <= CRITEO_MAX_LEADING && best >> by_width & 1)
        return by_width;
    return __builtin_popcount(best) == 1 ? __builtin_ctz(best) : CRITEO_GUESS_LEADING;
}
