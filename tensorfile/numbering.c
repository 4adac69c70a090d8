/* The first number of every name is checked, then the second, and so on.
 *
 * For one such *field*, a *series* is a run of names that are the same up to it. Neighbouring
 * series with the same word before the field make a *family*, whose numbers may go on from one
 * series to the next, or restart in each.
 *
 *     day0/part-0  day0/part-1  day1/part-0  day3/part-0  day3/part-2
 *     ---------------------------------------------------------------   field 0 lacks day2
 *     ------------------------  -----------  ------------------------   field 1 lacks day3/part-1
 *
 * A field that counts parts may skip no number. Any other, such as a date, a size or a first row,
 * shows a missing part only by a hole in even spacing. Ranges must meet. A field beside another
 * that counts every name shows nothing. */
#include "tensorfile/numbering.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/param.h>

#include "tensorfile/files.h"

enum {
    /* Numbers count the parts if the last is below this many times their number. Larger ones are
     * such things as dates and first rows. */
    SPARSEST_COUNT = 4,
    /* Other numbers are evenly spaced if they have more than this many for each hole. Weekdays, at
     * 10 in 12 days, do not. */
    NUMBERS_PER_HOLE = 5,
    LONGEST_GAP = 1 << 16, /* of those that are searched for a name that the pattern wants */
    MAX_FIELDS = 64,       /* Later numbers in a name are not checked. */
    SHORTEST_HASH = 16,
    YEAR_DIGITS = 4,
    DATE_DIGITS = 8,
    SHOWN_BYTES = 512
};

static const char digits[] = "0123456789";
static const char hexadecimal[] = "0123456789abcdefABCDEF";

/* A series or a family. Each of its names has the field. */
typedef struct run {
    const listed_name *names;
    size_t count;
    size_t field;
    const char *pattern;
} run;

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

static const char *skip_digits(const char *text) {
    return text + strspn(text, digits);
}

/* Returns the length of the UUID or hash that the text starts with, or else 0. */
static size_t hash_length(const char *text) {
    static const char uuid[] = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
    size_t length = 0;
    while (uuid[length] == 'x' ? isxdigit((unsigned char)text[length])
                               : uuid[length] && text[length] == '-')
        ++length;
    if (!uuid[length])
        return length;
    length = length < strcspn(uuid, "-") ? 0 : strspn(text, hexadecimal);
    return length >= SHORTEST_HASH && length > strspn(text, digits) ? length : 0;
}

/* The digits of a hash are no field. Returns the name's end if it has no such field. */
static const char *find_field(const char *name, size_t field) {
    for (;;) {
        const char *number = name;
        while (*number && !is_digit(*number))
            ++number;
        const char *word = number;
        while (word > name && isxdigit((unsigned char)word[-1]))
            --word;
        size_t hash = hash_length(word);
        if (!*number || (!hash && !field--))
            return number;
        name = hash ? word + hash : skip_digits(number);
    }
}

static const char *field_of(const run *parts, size_t index) {
    return find_field(parts->names[index].text, parts->field);
}

static uint64_t value_of(const run *parts, size_t index, size_t field) {
    return strtoull(find_field(parts->names[index].text, field), NULL, 10);
}

static uint64_t number_of(const run *parts, size_t index) {
    return value_of(parts, index, parts->field);
}

/* Returns the 4 of "2-of-4", "2_of_4" and "2of4", or else 0. */
static uint64_t total_of(const run *parts, size_t index) {
    const char *rest = skip_digits(field_of(parts, index));
    rest += strspn(rest, "-_");
    if (strncmp(rest, "of", 2) != 0)
        return 0;
    rest += 2 + strspn(rest + 2, "-_");
    return is_digit(*rest) ? strtoull(rest, NULL, 10) : 0;
}

/* ---- Runs ---- */

/* Returns where the text starts that the names of a series, or of a family, have in common. */
static const char *common_start(const char *name, const char *field, bool of_family) {
    while (of_family && field > name && field[-1] != '/' && !is_digit(field[-1]))
        --field;
    return of_family ? field : name;
}

/* Returns the longest run from the name `first` on, which is empty if that lacks the field. */
static run find_run(const run *all, size_t first, bool is_family) {
    run found = {all->names + first, 0, all->field, all->pattern};
    const char *end = field_of(all, first);
    const char *start = common_start(found.names[0].text, end, is_family);
    for (; first + found.count < all->count; ++found.count) {
        const char *field = field_of(&found, found.count);
        const char *text = common_start(found.names[found.count].text, field, is_family);
        if (!*field || field - text != end - start ||
            memcmp(text, start, (size_t)(end - start)) != 0)
            break;
    }
    return found;
}

static size_t count_numbers(const run *parts) {
    size_t count = 1;
    for (size_t i = 1; i < parts->count; ++i)
        count += number_of(parts, i) != number_of(parts, i - 1);
    return count;
}

static bool differs_only_in_field(const run *parts) {
    for (size_t i = 1; i < parts->count; ++i)
        if (strcmp(skip_digits(field_of(parts, i)), skip_digits(field_of(parts, 0))) != 0)
            return false;
    return find_run(parts, 0, false).count == parts->count;
}

/* ---- Fields that may skip numbers ---- */

/* 2048 is more likely a size. */
static bool starts_with_year(const char *number) {
    size_t width = strspn(number, digits);
    return width >= YEAR_DIGITS && width <= DATE_DIGITS && width % 2 == 0 &&
           strncmp(number, "1900", YEAR_DIGITS) >= 0 && strncmp(number, "2048", YEAR_DIGITS) < 0;
}

/* Whether the field may be a month, day or time: two digits after no word, or as in "month=1"
 * and "Q3". */
static bool is_time_unit(const char *name, size_t field) {
    const char *number = find_field(name, field);
    size_t width = strspn(number, digits);
    bool has_unit =
        number - name > 1 && strchr("QWHh", number[-1]) && !isalpha((unsigned char)number[-2]);
    if (has_unit || (number > name && number[-1] == '='))
        return width == 1 || width == 2;
    return width == 2 && (number - name < 2 || number[-1] == '/' || is_digit(number[-2]));
}

/* As in "2024-01-31T23" and "31-01-2024". */
static bool is_in_date(const run *parts) {
    const char *name = parts->names[0].text;
    for (size_t field = parts->field; field && is_time_unit(name, field); --field)
        if (starts_with_year(find_field(name, field - 1)))
            return true;
    for (size_t field = MAX(parts->field, 1) - 1; field <= parts->field; ++field)
        if (is_time_unit(name, field) && is_time_unit(name, field + 1) &&
            starts_with_year(find_field(name, field + 2)))
            return true;
    return false;
}

/* Whether the field and the next are bounds that count from the table's start, as in "0-100" and
 * "100-200". Then `*step` is the distance from a range's end to the next one's start: 0 or 1. */
static bool has_ranges(const run *parts, size_t field, uint64_t *step) {
    const char *between = skip_digits(find_field(parts->names[0].text, field));
    if (parts->count < 2 || value_of(parts, 0, field) > 1 || total_of(parts, 0) ||
        strcspn(between, "/") < strcspn(between, digits))
        return false;
    uint64_t first_length = value_of(parts, 0, field + 1) - value_of(parts, 0, field);
    uint64_t nearest = UINT64_MAX;
    bool are_alike = true;
    for (size_t i = 0; i < parts->count; ++i) {
        uint64_t start = value_of(parts, i, field);
        uint64_t end = value_of(parts, i, field + 1);
        if (end < start + (i == 0) || (i && start < value_of(parts, i - 1, field + 1)))
            return false;
        if (i)
            nearest = MIN(nearest, start - value_of(parts, i - 1, field + 1));
        are_alike &= end - start == first_length;
    }
    *step = nearest <= 1 ? nearest : nearest != first_length;
    return nearest <= 1 || are_alike;
}

static bool is_counted_by_another_field(const run *parts) {
    for (size_t field = 0; field < MAX_FIELDS && parts->count > 1; ++field) {
        uint64_t first = value_of(parts, 0, field);
        size_t counted = 1;
        while (counted < parts->count && value_of(parts, counted, field) == first + counted)
            ++counted;
        if (field != parts->field && first <= 1 && counted == parts->count)
            return true;
    }
    return false;
}

/* As in "7b" and "1.5B". */
static bool is_size(const char *number) {
    const char *unit = skip_digits(number);
    if (*unit == '.' && is_digit(unit[1]))
        unit = skip_digits(unit + 1);
    return *unit && strchr("bBkKmM", *unit) && !isalnum((unsigned char)unit[1]);
}

static bool counts_parts(const run *parts) {
    return number_of(parts, parts->count - 1) < SPARSEST_COUNT * count_numbers(parts) &&
           !is_in_date(parts) && !is_size(field_of(parts, 0));
}

/* Returns the distance between numbers that are evenly spaced but for a few holes, or else 0. Days,
 * and first rows from 0 on, may have one hole however few they are. */
static uint64_t find_spacing(const run *parts) {
    uint64_t first = number_of(parts, 0);
    uint64_t step = UINT64_MAX;
    for (size_t i = 1; i < parts->count; ++i)
        if (number_of(parts, i) != number_of(parts, i - 1))
            step = MIN(step, number_of(parts, i) - number_of(parts, i - 1));
    for (size_t i = 1; i < parts->count; ++i)
        if ((number_of(parts, i) - first) % step)
            return 0;
    size_t numbers = count_numbers(parts);
    uint64_t holes = (number_of(parts, parts->count - 1) - first) / step - (numbers - 1);
    bool may_have_one = step == 1 ? is_in_date(parts) : first == 0;
    return holes <= MAX((numbers - 1) / NUMBERS_PER_HOLE, may_have_one) ? step : 0;
}

/* ---- Missing parts ---- */

/* Writes the first name with `number` in the field, and `*end` in the next unless that is NULL.
 * Fields that keep in step with it, as in "0/a0" and "3/a3", follow. */
static void write_name(const run *parts, uint64_t number, const uint64_t *end,
                       char name[PATH_MAX]) {
    size_t last = parts->count - 1;
    uint64_t span = number_of(parts, last) - number_of(parts, 0);
    const char *text = parts->names[0].text;
    size_t length = 0;
    for (size_t field = 0; field <= MAX_FIELDS && *find_field(text, 0) && length < PATH_MAX;
         ++field) {
        const char *at = find_field(text, 0);
        const char *lasts = find_field(parts->names[last].text, field);
        int width = (int)strspn(at, digits);
        bool padded = (*at == '0' && width > 1) || (size_t)width == strspn(lasts, digits);
        uint64_t old = strtoull(at, NULL, 10);
        bool in_step =
            span && strtoull(lasts, NULL, 10) - old == span && old + number >= number_of(parts, 0);
        bool is_end = end && field == parts->field + 1;
        if (field == parts->field || is_end || in_step)
            length += (size_t)snprintf(name + length, PATH_MAX - length, "%.*s%0*" PRIu64,
                                       (int)(at - text), text, padded ? width : 0,
                                       is_end ? *end : old + number - number_of(parts, 0));
        else
            length += (size_t)snprintf(name + length, PATH_MAX - length, "%.*s",
                                       (int)(at - text) + width, text);
        text = at + width;
    }
    if (length < PATH_MAX)
        snprintf(name + length, PATH_MAX - length, "%s", text);
}

/* A pattern such as "part-[135]" or "part-2?" leaves some names out on purpose. A folder, which
 * matches no name, wants them all. */
static bool is_wanted(const run *parts, const char *name) {
    return fnmatch(parts->pattern, name, 0) == 0 ||
           fnmatch(parts->pattern, parts->names[0].text, 0) != 0;
}

static int refuse_missing(const run *parts, const char *name) {
    char shown[SHOWN_BYTES];
    text_escape(shown, sizeof shown, name, strlen(name));
    return hr_set_error(-EINVAL,
                        "%s'%s' is missing from the parts that '%s' matches; restore it, or give "
                        "the parts that you want as a list, in their order",
                        differs_only_in_field(parts) ? "" : "a name like ", shown, parts->pattern);
}

/* No part has a number from `start` to before `end`. */
static int check_gap(const run *parts, uint64_t start, uint64_t end, uint64_t step) {
    char name[PATH_MAX];
    for (uint64_t i = 0; start < end && i < MIN((end - start) / step, LONGEST_GAP); ++i) {
        write_name(parts, start + i * step, NULL, name);
        if (is_wanted(parts, name))
            return refuse_missing(parts, name);
    }
    return 0;
}

static int check_ranges(const run *parts, uint64_t step) {
    char name[PATH_MAX];
    for (size_t i = 1; i < parts->count; ++i) {
        uint64_t start = value_of(parts, i - 1, parts->field + 1) + step;
        uint64_t end = number_of(parts, i) - step;
        if (start >= number_of(parts, i))
            continue;
        write_name(parts, start, &end, name);
        if (is_wanted(parts, name))
            return refuse_missing(parts, name);
    }
    return 0;
}

/* A count must run from `start`, or from the first if that is less. If `total` is not 0, there
 * must be that many. */
static int check_numbers(const run *parts, uint64_t start, uint64_t total) {
    uint64_t step = 0;
    if (has_ranges(parts, parts->field, &step))
        return check_ranges(parts, step);
    if (!total && (is_counted_by_another_field(parts) ||
                   (parts->field && has_ranges(parts, parts->field - 1, &step))))
        return 0;
    bool counts = total || counts_parts(parts);
    step = counts ? 1 : find_spacing(parts);
    uint64_t next = total ? MIN(start, 1) : counts ? start : number_of(parts, 0);
    for (size_t i = 0; i < parts->count && step; ++i) {
        int status = check_gap(parts, next, number_of(parts, i), step);
        if (status)
            return status;
        next = number_of(parts, i) + step;
    }
    if (!total)
        return 0;
    char name[PATH_MAX];
    write_name(parts, 0, NULL, name);
    return check_gap(parts, next, total + (number_of(parts, 0) && is_wanted(parts, name)), 1);
}

/* ---- Series and families ---- */

static int refuse_pair(const char *one, const char *between, const char *other, const char *cause) {
    char shown[2][SHOWN_BYTES];
    text_escape(shown[0], sizeof shown[0], one, strlen(one));
    text_escape(shown[1], sizeof shown[1], other, strlen(other));
    return hr_set_error(-EINVAL, "'%s' %s '%s'%s", shown[0], between, shown[1], cause);
}

/* Saving a table again, with another total or padding, leaves the old parts beside the new. */
static int check_one_table(const run *series) {
    for (size_t i = 1; i < series->count; ++i) {
        uint64_t number = number_of(series, i);
        if (total_of(series, i - 1) && total_of(series, i) &&
            total_of(series, i - 1) != total_of(series, i))
            return refuse_pair(
                series->names[i - 1].text, "and", series->names[i].text,
                " are parts of different tables; choose those of one with a pattern or a list");
        if (number == number_of(series, i - 1) && number < SPARSEST_COUNT * series->count &&
            strcmp(skip_digits(field_of(series, i - 1)), skip_digits(field_of(series, i))) == 0)
            return hr_set_error(-EINVAL, "two parts that '%s' matches have the number %" PRIu64,
                                series->pattern, number);
    }
    return 0;
}

/* How the numbers of a family's series relate. */
typedef struct relation {
    size_t series_count;
    bool varies;   /* within some series */
    bool goes_on;  /* from each series to the next */
    bool restarts; /* in some series */
    uint64_t smallest;
} relation;

static relation relate(const run *family) {
    relation found = {.goes_on = true, .smallest = UINT64_MAX};
    uint64_t previous_start = 0;
    for (size_t i = 0; i < family->count; ++found.series_count) {
        run series = find_run(family, i, false);
        uint64_t start = number_of(&series, 0);
        uint64_t end = number_of(&series, series.count - 1);
        if (i) {
            bool rises = start > number_of(family, i - 1);
            found.goes_on &= rises && total_of(family, i) == total_of(family, 0);
            found.restarts |= start == found.smallest || (!rises && end >= previous_start) ||
                              total_of(family, i) != total_of(family, 0);
        }
        found.varies |= start != end;
        found.smallest = MIN(found.smallest, start);
        previous_start = start;
        i += series.count;
    }
    found.goes_on &= found.series_count > 1;
    return found;
}

/* A family that has only some of the `name_count` names may go on from where another stopped, and
 * share a total with it. */
static int check_family(const run *family, size_t name_count) {
    relation is = relate(family);
    int status = 0;
    for (size_t i = 0; i < family->count && !status;) {
        run series = find_run(family, i, false);
        size_t numbers = count_numbers(&series);
        bool is_whole = series.count == name_count;
        uint64_t start = number_of(&series, 0);
        if (is.restarts && is.varies && is.smallest <= 1)
            start = is.smallest;
        else if (is_whole && numbers > 1 && numbers == series.count)
            start = MIN(start, 1);
        bool in_file_name = !strchr(field_of(&series, 0), '/');
        bool shares_total = !is_whole && !is.restarts && total_of(&series, 0) == name_count;
        bool needs_total = !is.goes_on && (numbers > 1 || (in_file_name && !shares_total));
        status = check_one_table(&series);
        if (!status)
            status = check_numbers(&series, start, needs_total ? total_of(&series, 0) : 0);
        i += series.count;
    }
    /* Two names alone, as "cats/v1" and "dogs/v3", do not show that the field counts. */
    bool counts = is.varies || total_of(family, 0) || (is.series_count > 2 && is.smallest <= 1);
    if (status || !is.goes_on || !counts || is_in_date(family))
        return status;
    return check_numbers(family, is.smallest, total_of(family, 0));
}

/* ---- Hexadecimal numbers ---- */

/* Returns 0 if other letters follow, as in a word. */
static size_t count_hexadecimal_digits(const char *text) {
    size_t count = strspn(text, hexadecimal);
    return isalpha((unsigned char)text[count]) ? 0 : count;
}

/* Natural order has "0f" before "01", and "10" before "a". Hashes have no order to keep. */
static int check_order(const char *earlier, const char *later) {
    size_t at = 0;
    for (; earlier[at]; ++at) {
        size_t hash = hash_length(earlier + at);
        if (hash && hash == hash_length(later + at) && memcmp(earlier + at, later + at, hash) != 0)
            return 0;
        if (earlier[at] != later[at])
            break;
    }
    size_t left = count_hexadecimal_digits(earlier + at);
    size_t right = count_hexadecimal_digits(later + at);
    if (!left || !right || is_digit(earlier[at]) == is_digit(later[at]) ||
        (left == right ? is_digit(earlier[at]) : left < right))
        return 0;
    return refuse_pair(
        earlier, "comes before", later,
        ", unless their numbers are hexadecimal; give the parts as a list, in their order");
}

int hr_check_numbering(const name_list *list, size_t first, const char *pattern) {
    int status = 0;
    for (size_t i = first + 1; i < list->count && !status; ++i)
        status = check_order(list->names[i - 1].text, list->names[i].text);
    run all = {list->names + first, list->count - first, 0, pattern};
    for (bool found = true; found && all.field < MAX_FIELDS && !status; ++all.field) {
        found = false;
        for (size_t i = 0; i < all.count && !status;) {
            run family = find_run(&all, i, true);
            if (family.count)
                status = check_family(&family, all.count);
            found |= family.count > 0;
            i += MAX(family.count, 1);
        }
    }
    return status;
}
