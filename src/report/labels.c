#include "report/labels.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

enum {
    MAX_DIGITS = 20,
    SIZE_STEP_BITS = 10
};

static const char *const sizes[] = {"B", "KiB", "MiB", "GiB", "TiB", NULL};
static const char *const units[] = {"ns", "us", "µs",    "ms",        "s",
                                    "%",  "x",  "cores", "registers", NULL};
static const char *const multipliers[] = {"k", "M", "G", NULL};

static int index_in(const char *const *words, const char *text, size_t bytes) {
    for (int i = 0; words[i]; ++i)
        if (strlen(words[i]) == bytes && !memcmp(words[i], text, bytes))
            return i;
    return -1;
}

label label_of(const char *text, size_t bytes) {
    label made = {""};
    for (; bytes && strchr(" ,", *text); --bytes)
        ++text;
    while (bytes && strchr(" ,", text[bytes - 1]))
        --bytes;
    memcpy(made.text, text, bytes < LABEL_BYTES ? bytes : LABEL_BYTES - 1);
    return made;
}

/* Digits inside a word, as in "p99", are no number. */
static const char *next_number(const char *text, const char *from) {
    for (; *from; ++from)
        if (isdigit((unsigned char)*from) && (from == text || !isalnum((unsigned char)from[-1])))
            return from;
    return NULL;
}

bool label_position(const char *text, position *at) {
    const char *comma = strrchr(text, ','), *last = comma ? comma + 1 : text;
    const char *start = next_number(last, last);
    if (!start)
        return false;
    const char *end = start + strspn(start, DIGITS ".");
    if (end - start > MAX_DIGITS || next_number(last, end))
        return false;
    at->x = strtod(label_of(start, (size_t)(end - start)).text, NULL);
    const char *word = end + (*end == ' ');
    int size = index_in(sizes, word, strcspn(word, " "));
    if (size >= 0) {
        at->x = ldexp(at->x, size * SIZE_STEP_BITS);
        end = word + strlen(sizes[size]);
    }
    char axis[LABEL_BYTES];
    snprintf(axis, sizeof axis, "%s%s", label_of(last, (size_t)(start - last)).text, end);
    at->setting = label_of(text, (size_t)(last - text));
    at->axis = label_of(axis, strlen(axis));
    at->tick = label_of(start, (size_t)(end - start));
    if (size >= 0 && !*at->axis.text)
        at->axis = (label){"size"};
    return true;
}

static size_t singular_length(const char *text) {
    size_t length = strlen(text);
    return length - (length && text[length - 1] == 's');
}

bool on_same_axis(const position *a, const position *b) {
    size_t length = singular_length(a->axis.text);
    return !strcmp(a->setting.text, b->setting.text) && length == singular_length(b->axis.text) &&
           !memcmp(a->axis.text, b->axis.text, length);
}

static const char *word_before(const char *text, const char *end) {
    while (end > text && end[-1] != ' ')
        --end;
    return end;
}

void label_split_unit(const char *text, label *name, label *unit) {
    const char *end = text + strlen(text), *start = word_before(text, end);
    size_t bytes = (size_t)(end - start);
    if (bytes > 2 && !strcmp(end - 2, "/s")) {
        const char *before = start > text ? word_before(text, start - 1) : start;
        if (before < start && index_in(multipliers, before, (size_t)(start - 1 - before)) >= 0)
            start = before;
    } else if (index_in(units, start, bytes) < 0 && index_in(sizes, start, bytes) < 0) {
        start = end;
    }
    *name = label_of(text, (size_t)(start - text));
    *unit = label_of(start, (size_t)(end - start));
}

bool label_ends_in(const char *text, const char *word, label *name) {
    label rest, unit;
    label_split_unit(text, &rest, &unit);
    const char *last = word_before(rest.text, rest.text + strlen(rest.text));
    *name = label_of(rest.text, (size_t)(last - rest.text));
    return last > rest.text && !strcmp(last, word);
}

const char *unit_text(const char *unit) {
    return !strcmp(unit, "us") ? "µs" : !strcmp(unit, "x") ? "×" : unit;
}

label number_text(double value) {
    static const double whole_from = 100, whole_to = 1e9, close_to_one = 1.1;
    label made = {"–"};
    double size = fabs(value);
    if (size >= whole_from && size < whole_to)
        snprintf(made.text, sizeof made.text, "%.0f", value);
    else if (!isnan(value)) /* Targets lie close to 1, and 1.004 must not read as one of them. */
        snprintf(made.text, sizeof made.text, "%.*g", size > 1 && size < close_to_one ? 4 : 3,
                 value);
    return made;
}

label slug_of(const char *text) {
    label slug = {""};
    size_t length = 0;
    for (bool gap = false; *text && length + 2 < LABEL_BYTES; ++text) {
        bool kept = isalnum((unsigned char)*text) || *text == '.' || *text == '_';
        if (kept && gap && length)
            slug.text[length++] = '-';
        if (kept)
            slug.text[length++] = (char)tolower((unsigned char)*text);
        gap = !kept;
    }
    return slug;
}
