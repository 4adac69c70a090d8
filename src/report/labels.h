/* What the names of rows, columns and tables say about their numbers. docs/report.md has the rules.
 */
#ifndef REPORT_LABELS_H
#define REPORT_LABELS_H

#include <stdbool.h>
#include <stddef.h>

enum {
    LABEL_BYTES = 256
};

typedef struct label {
    char text[LABEL_BYTES];
} label;

/* Whether a byte of UTF-8 is not the first of its character. */
static inline bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

/* The first `bytes` of `text`, without the spaces and commas at either end. */
label label_of(const char *text, size_t bytes);

/* A name with one number in it, such as "simulated, 4 SMs" or "cache 16 MiB". */
typedef struct position {
    double x;
    label setting; /* "simulated" */
    label axis;    /* "SMs", "cache" */
    label tick;    /* "4", "16 MiB" */
} position;

bool label_position(const char *text, position *at);
bool on_same_axis(const position *a, const position *b);

/* Splits "p99 us" or "disk, k reads/s". The unit is "" if the text ends in none. */
void label_split_unit(const char *text, label *name, label *unit);

/* If `text` is "NAME WORD" or "NAME WORD UNIT", gives NAME. */
bool label_ends_in(const char *text, const char *word, label *name);

/* A unit as it is printed. */
const char *unit_text(const char *unit);

/* Three or four digits, with no exponent where that can be helped. */
label number_text(double value);

/* Lower-case letters, digits and dots, with one dash for all else. */
label slug_of(const char *text);

#endif
