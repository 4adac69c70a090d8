#include "apps/common/fields.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    THOUSANDS_GROUP_DIGITS = 3,
    MAX_EXPONENT_DIGITS = 3,
    PRINTF_DIGITS = 6,      /* to which %g rounds */
    SPREADSHEET_DIGITS = 11 /* A longer number is rounded, and gets an E. */
};

/* Above this a double skips whole numbers. */
static const uint64_t LARGEST_EXACT_DOUBLE = (1ULL << 53) - 1;

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

static size_t count_digits(const char *text) {
    size_t count = 0;
    while (is_digit(text[count]))
        ++count;
    return count;
}

static const char *after_sign(const char *text) {
    return text + (*text == '-' || *text == '+');
}

bool field_is_one_of(const char *field, const char *const *words) {
    while (*words && strcasecmp(field, *words) != 0)
        ++words;
    return *words != NULL;
}

bool field_is_false(const char *field) {
    static const char *const words[] = {"false", "no", "0", NULL};
    return field_is_one_of(field, words);
}

bool field_starts_number(const char *field) {
    field = after_sign(field);
    return is_digit(field[*field == '.']);
}

/* ---- Splitting ------------------------------------------------------------------------------ */

/* After a number, the separator is whatever comes next, so "1 2 0,5" has a decimal comma. Names
 * may hold spaces, so a line that starts with one is searched. */
static char find_separator(const char *line) {
    const char *first = line + strspn(line, " \t\"");
    if (field_starts_number(first)) {
        const char *next = first + strcspn(first, " \t,;");
        next += strspn(next, " \t");
        return (char)(*next == ',' || *next == ';' ? *next : ' ');
    }
    for (const char *candidate = ";,\t"; *candidate; ++candidate)
        if (strchr(line, *candidate))
            return *candidate;
    return ' ';
}

/* A remark may follow the data, and so may NetworkX's dictionary of attributes. */
static void cut_remark(char *line) {
    for (char *mark = line; (mark = strpbrk(mark, "#%{")); ++mark)
        if (mark > line && (mark[-1] == ' ' || mark[-1] == '\t') &&
            (*mark == '{' || text_starts_remark(mark))) {
            *mark = '\0';
            return;
        }
}

static bool is_padding(char letter, char separator) {
    return letter == ' ' || (letter == '\t' && separator != '\t');
}

static bool ends_field(char letter, char separator) {
    return !letter || letter == separator || (separator == ' ' && letter == '\t');
}

static char *skip_padding(char *at, char separator) {
    while (is_padding(*at, separator))
        ++at;
    return at;
}

/* Gives the quote that closes a field, or NULL. Two quotes in a row stand for one. */
static char *closing_quote(char *inside) {
    char *quote = strchr(inside, '"');
    while (quote && quote[1] == '"')
        quote = strchr(quote + 2, '"');
    return quote;
}

/* Takes the field at `*at`, and moves `*at` past its separator, or to NULL after the last. */
static int take_field(const text_reader *text, char **at, fields *row) {
    char separator = row->separator;
    char *start = *at;
    char *stop = start; /* the separator */
    char *end = NULL;   /* the end of the content */
    if (*start == '"') {
        if (!(end = closing_quote(++start)))
            return text_error(text, "a quote is not closed on this line");
        stop = separator == ' ' ? end + 1 : skip_padding(end + 1, separator);
        if (!ends_field(*stop, separator))
            return text_error(text, "text follows a closing quote");
    } else {
        while (!ends_field(*stop, separator))
            ++stop;
        for (end = stop; end > start && is_padding(end[-1], separator);)
            --end;
    }
    *at = *stop ? stop + 1 : NULL;
    *end = '\0';
    row->at[row->count++] = skip_padding(start, separator);
    if (*row->at[row->count - 1])
        row->filled = row->count;
    return 0;
}

int fields_split(text_reader *text, char separator, fields *row) {
    if (!separator || separator == ' ' || !strchr(text->line, separator)) {
        if (field_starts_number(skip_padding(text->line, ' ')))
            cut_remark(text->line);
        separator = find_separator(text->line);
    }
    row->separator = separator;
    row->count = row->filled = 0;
    int status = 0;
    for (char *at = text->line; at && !status;) {
        at = skip_padding(at, separator);
        if (!*at && separator == ' ')
            break;
        if (row->count == MAX_FIELDS)
            return text_error(text, "the line has more than %d fields", MAX_FIELDS);
        status = take_field(text, &at, row);
    }
    return status;
}

int fields_next(text_reader *text, char separator, fields *row) {
    int status = 0;
    while ((status = text_next(text)) > 0) {
        if (text_is_comment(text))
            continue;
        if ((status = fields_split(text, separator, row)))
            return status;
        if (row->filled)
            return 1;
    }
    return status;
}

/* ---- Numbers -------------------------------------------------------------------------------- */

/* The parts of a number's text. */
typedef struct decimal {
    const char *digits;
    size_t whole_digits;
    size_t fraction_digits; /* they follow the mark that follows the whole digits */
    const char *exponent;   /* after its letter, or NULL */
} decimal;

static bool split_decimal(const char *field, const char *marks, decimal *parts) {
    const char *at = after_sign(field);
    *parts = (decimal){.digits = at, .whole_digits = count_digits(at)};
    at += parts->whole_digits;
    if (*at && strchr(marks, *at)) {
        parts->fraction_digits = count_digits(++at);
        at += parts->fraction_digits;
    }
    /* Fortran writes D. */
    if (*at && strchr("eEdD", *at) && is_digit(*after_sign(at + 1))) {
        parts->exponent = at + 1;
        at = after_sign(at + 1);
        at += count_digits(at);
    }
    return !*at && parts->whole_digits + parts->fraction_digits;
}

bool field_is_real(const char *field) {
    decimal parts;
    const char *word = after_sign(field);
    return split_decimal(field, ".,", &parts) || strcasecmp(word, "nan") == 0 ||
           strcasecmp(word, "inf") == 0 || strcasecmp(word, "infinity") == 0;
}

/* A number of `units` digits is written with fewer. Returns whether those left out are zeros, as
 * its form shows who wrote it. Java's "1.0E7" and a typed "2e6" are exact. So is R's "1.2e+07",
 * which it writes only where that is the shorter form. "1.23457e+11" and "1.20E+07" have been
 * rounded. */
static bool omits_only_zeros(const decimal *parts, long units) {
    const char *letter = parts->exponent - 1;
    if (*parts->exponent != '+')
        return true;
    if (!parts->fraction_digits)
        return *letter == 'e' || units <= SPREADSHEET_DIGITS;
    return *letter == 'e' && letter[-1] != '0' && (long)strlen(parts->digits) < units &&
           parts->whole_digits + parts->fraction_digits < PRINTF_DIGITS;
}

/* Returns NULL, or what is wrong with the field. */
static const char *read_magnitude(const char *field, uint64_t *magnitude) {
    static const char not_whole[] = "is not a whole number";
    static const char rounded[] = "may have been rounded; write it with all its digits";
    decimal parts;
    if (!split_decimal(field, ".", &parts) ||
        (parts.exponent && strlen(after_sign(parts.exponent)) > MAX_EXPONENT_DIGITS))
        return not_whole;
    if (!parts.exponent && parts.fraction_digits == THOUSANDS_GROUP_DIGITS &&
        parts.whole_digits <= THOUSANDS_GROUP_DIGITS && *parts.digits != '0')
        return "is ambiguous, as its point may separate thousands; write digits alone";

    long written = (long)(parts.whole_digits + parts.fraction_digits);
    long units = (long)parts.whole_digits + (parts.exponent ? strtol(parts.exponent, NULL, 10) : 0);
    if (parts.exponent && units > written && !omits_only_zeros(&parts, units))
        return rounded;
    uint64_t value = 0;
    for (long i = 0; i < written || i < units; ++i) {
        uint64_t digit =
            i < written ? (uint64_t)(parts.digits[i + (i >= (long)parts.whole_digits)] - '0') : 0;
        if (i >= units && digit)
            return not_whole;
        if (i < units && (__builtin_mul_overflow(value, 10, &value) ||
                          __builtin_add_overflow(value, digit, &value)))
            return "does not fit in 64 bits";
    }
    *magnitude = value;
    return parts.digits[parts.whole_digits] && value > LARGEST_EXACT_DOUBLE ? rounded : NULL;
}

int field_whole_number(const text_reader *text, const char *field, const char *what,
                       whole_number *number) {
    *number = (whole_number){0};
    if (!*field)
        return text_error(text, "the %s is missing", what);
    const char *fault = read_magnitude(field, &number->magnitude);
    if (fault)
        return text_error(text, "the %s " FIELD_FORMAT " %s", what, field, fault);
    number->negative = *field == '-' && number->magnitude;
    return 0;
}

int field_unsigned(const text_reader *text, const char *field, const char *what, uint64_t *value) {
    whole_number number;
    int status = field_whole_number(text, field, what, &number);
    if (!status && number.negative)
        return text_error(text, "the %s " FIELD_FORMAT " is negative", what, field);
    *value = number.magnitude;
    return status;
}
