/* Splits lines of text into fields, and reads the numbers in them. No locale is involved. */
#ifndef APPS_COMMON_FIELDS_H
#define APPS_COMMON_FIELDS_H

#include "apps/common/text.h"

enum {
    MAX_FIELDS = 1024
};

/* Quotes a field in a message, cut to a length that leaves room for the rest. */
#define FIELD_FORMAT "'%.48s'"

typedef struct fields {
    const char *at[MAX_FIELDS]; /* in the reader's line, without quotes or blanks around them */
    int count;
    int filled;     /* `count` less the empty fields at the end */
    char separator; /* a comma, a semicolon, a tab, or a space for any run of blanks */
} fields;

/* Splits the current line in place. A line that holds `separator` is split at that. In any other,
 * and with a `separator` of 0, the line itself shows what separates its fields. */
int fields_split(text_reader *text, char separator, fields *row);

/* Splits the next line that has data, passing over comments and empty rows. Returns 1, 0 at the end
 * of the file, or a negative errno. */
int fields_next(text_reader *text, char separator, fields *row);

/* Whether the field is one of these words, in any case. The list ends in NULL. */
bool field_is_one_of(const char *field, const char *const *words);

/* Whether the field says "false", "no" or 0. */
bool field_is_false(const char *field);

/* Whether the field starts as a number does. A column's name does not. */
bool field_starts_number(const char *field);

/* Whether the field is a real number, with a decimal point or comma, or an infinity or NaN. */
bool field_is_real(const char *field);

typedef struct whole_number {
    uint64_t magnitude;
    bool negative;
} whole_number;

/* Reads a whole number. "12.0", "1.2e1" and "1e+05" will do, unless digits may have been lost on
 * the way to that form. `what` names the field in an error. */
int field_whole_number(const text_reader *text, const char *field, const char *what,
                       whole_number *number);

/* The same for a number that must not be negative. */
int field_unsigned(const text_reader *text, const char *field, const char *what, uint64_t *value);

#endif
