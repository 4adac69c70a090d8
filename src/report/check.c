/* The form of a results file. Members that the report does not know are left alone, so that a later
 * release may add some. null stands for a member that is absent. */
#include <errno.h>
#include <math.h>
#include <string.h>

#include "headrace/headrace.h"
#include "report/results.h"

/* Sums and differences of such numbers stay finite. */
static const double LARGEST = 1e30;

typedef int (*checker)(json_t *value);

typedef struct member {
    const char *key;
    checker check;
} member;

static int refuse(const char *fault) {
    return hr_set_error(-EINVAL, ": %s", fault);
}

/* An error gains its path on the way out. */
static int check_inside(const char *key, json_t *value, checker check) {
    int status = !value || json_is_null(value) ? 0 : check(value);
    return status ? hr_set_error(status, "/%.64s%s", key, hr_last_error()) : 0;
}

/* `members` ends with a NULL key. */
static int check_members(json_t *object, const member *members) {
    int status = json_is_object(object) ? 0 : refuse("it must be an object");
    for (; !status && members->key; ++members)
        status = check_inside(members->key, json_object_get(object, members->key), members->check);
    return status;
}

static int check_each(json_t *object, size_t maximum, checker check) {
    if (!json_is_object(object))
        return refuse("it must be an object");
    if (json_object_size(object) > maximum)
        return hr_set_error(-E2BIG, ": it has more than %zu members", maximum);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (object, key, value) {
        int status = strlen(key) < LABEL_BYTES
                         ? check_inside(key, value, check)
                         : hr_set_error(-E2BIG, ": a name is over %d bytes", LABEL_BYTES - 1);
        if (status)
            return status;
    }
    return 0;
}

static int a_number(json_t *value) {
    if (!json_is_number(value))
        return refuse("it must be a number");
    return fabs(json_number_value(value)) > LARGEST ? refuse("it is too large to chart") : 0;
}

static int a_text(json_t *value) {
    return json_is_string(value) ? 0 : refuse("it must be a string");
}

static int a_label(json_t *value) {
    return json_string_length(value) >= LABEL_BYTES ? refuse("it is too long") : a_text(value);
}

static int a_truth(json_t *value) {
    return json_is_boolean(value) ? 0 : refuse("it must be true or false");
}

static int an_outcome(json_t *value) {
    const char *word = json_string_value(value);
    bool known =
        word && (!strcmp(word, "measured") || !strcmp(word, "skipped") || !strcmp(word, "failed"));
    return known ? 0 : refuse("it must be measured, skipped or failed");
}

static int a_series(json_t *value) {
    static const member members[] = {{"unit", a_label},  {"median", a_number}, {"least", a_number},
                                     {"most", a_number}, {"runs", a_number},   {0}};
    return check_members(value, members);
}

static int all_series(json_t *value) {
    return check_each(value, MAX_LINES, a_series);
}

static int all_notes(json_t *value) {
    return check_each(value, MAX_FIELDS, a_text);
}

static int a_row(json_t *value) {
    return check_each(value, MAX_FIELDS, a_number);
}

static int a_table(json_t *value) {
    int status = check_each(value, MAX_LINES, a_row);
    json_t *columns = json_object(), *row = NULL;
    const char *name = NULL;
    json_object_foreach (value, name, row)
        json_object_update(columns, row);
    if (!status && json_object_size(columns) > MAX_FIELDS)
        status = hr_set_error(-E2BIG, ": it has more than %d columns", MAX_FIELDS);
    json_decref(columns);
    return status;
}

static int all_tables(json_t *value) {
    return check_each(value, MAX_FIELDS, a_table);
}

static int a_figure(json_t *value) {
    static const member members[] = {
        {"outcome", an_outcome}, {"about", a_text},      {"reason", a_text},
        {"required", a_number},  {"aim", a_number},      {"met", a_truth},
        {"figure", a_series},    {"series", all_series}, {"lower_is_better", a_truth},
        {"notes", all_notes},    {"sweeps", all_tables}, {0}};
    return check_members(value, members);
}

static int all_details(json_t *value) {
    return check_each(value, MAX_FIGURES, a_figure);
}

static int all_figures(json_t *value) {
    return check_each(value, MAX_FIGURES, a_number);
}

static int some_hardware(json_t *value) {
    static const member members[] = {{"device", a_text},         {"cpu", a_text},
                                     {"kernel", a_text},         {"cores", a_number},
                                     {"memory_bytes", a_number}, {0}};
    return check_members(value, members);
}

int results_check(json_t *file) {
    static const member members[] = {{"figures", all_figures},
                                     {"details", all_details},
                                     {"hardware", some_hardware},
                                     {"comparable", a_truth},
                                     {"caveat", a_text},
                                     {"version", a_text},
                                     {0}};
    int status = json_is_object(file) ? check_members(file, members) : 0;
    if (!status && !json_object_size(json_object_get(file, "figures")) &&
        !json_object_size(json_object_get(file, "details")))
        status = hr_set_error(-EINVAL, "it has no figures; 'headrace bench --json' writes them");
    return status;
}
