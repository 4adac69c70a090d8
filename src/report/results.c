#include "report/results.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "headrace/headrace.h"

enum {
    MAX_MEBIBYTES = 8,
    MAX_BYTES = MAX_MEBIBYTES << 20
};

const char *text_in(json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double number_in(json_t *object, const char *key) {
    json_t *number = json_object_get(object, key);
    return json_is_number(number) ? json_number_value(number) : NAN;
}

static int parse(const char *text, size_t bytes, json_t **file) {
    static const char mark[] = "\xEF\xBB\xBF";
    if (bytes > MAX_BYTES)
        return hr_set_error(-EFBIG, "it is over %d MiB, too large for results", MAX_MEBIBYTES);
    if (!bytes)
        return hr_set_error(-EINVAL, "it is empty");
    if (bytes > 1 && (!memcmp(text, "\xFF\xFE", 2) || !memcmp(text, "\xFE\xFF", 2)))
        return hr_set_error(-EINVAL, "it is UTF-16; save it as UTF-8");
    size_t skip = bytes >= strlen(mark) && !memcmp(text, mark, strlen(mark)) ? strlen(mark) : 0;
    json_error_t error;
    *file = json_loadb(text + skip, bytes - skip, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL,
                       &error);
    if (!*file)
        return hr_set_error(-EINVAL, "line %d is not the JSON of 'headrace bench --json': %s",
                            error.line, error.text);
    return results_check(*file);
}

static verdict judge(const report_figure *figure, json_t *details) {
    const char *outcome = text_in(details, "outcome");
    json_t *met = json_object_get(details, "met");
    if (!strcmp(outcome, "skipped"))
        return VERDICT_SKIPPED;
    if (!strcmp(outcome, "failed") || isnan(figure->value))
        return VERDICT_FAILED;
    if (!(figure->required > 0))
        return VERDICT_NO_TARGET;
    if (json_is_boolean(met))
        return json_is_true(met) ? VERDICT_MET : VERDICT_MISSED;
    if (*figure->caveat)
        return VERDICT_NOT_COMPARABLE;
    bool reaches = figure->lower_is_better ? figure->value <= figure->required
                                           : figure->value >= figure->required;
    return reaches ? VERDICT_MET : VERDICT_MISSED;
}

static int add_figure(results *all, json_t *file, const char *name) {
    if (all->count == MAX_FIGURES)
        return hr_set_error(-E2BIG, "a report holds at most %d figures", MAX_FIGURES);
    json_t *details = json_object_get(json_object_get(file, "details"), name);
    json_t *own = json_object_get(details, "figure");
    report_figure *figure = &all->figures[all->count++];
    *figure = (report_figure){.name = name,
                              .about = text_in(details, "about"),
                              .reason = text_in(details, "reason"),
                              .unit = text_in(own, "unit"),
                              .caveat = text_in(file, "caveat"),
                              .value = number_in(json_object_get(file, "figures"), name),
                              .required = number_in(details, "required"),
                              .aim = number_in(details, "aim"),
                              .lower_is_better =
                                  json_is_true(json_object_get(details, "lower_is_better")),
                              .hardware = json_object_get(file, "hardware"),
                              .own = own,
                              .series = json_object_get(details, "series"),
                              .notes = json_object_get(details, "notes"),
                              .sweeps = json_object_get(details, "sweeps"),
                              .file = json_incref(file)};
    if (!*figure->caveat && json_is_false(json_object_get(file, "comparable")))
        figure->caveat = "not comparable with the targets";
    if (json_is_boolean(json_object_get(details, "met"))) /* Its writer held it to its target. */
        figure->caveat = "";
    figure->verdict = judge(figure, details);
    return 0;
}

static int add_figures(results *all, json_t *file) {
    json_t *details = json_object_get(file, "details"), *figures = json_object_get(file, "figures");
    json_t *member = NULL;
    const char *name = NULL;
    int status = 0;
    json_object_foreach (details, name, member)
        status = status ? status : add_figure(all, file, name);
    json_object_foreach (figures, name, member)
        if (!status && !json_object_get(details, name))
            status = add_figure(all, file, name);
    return status;
}

int results_read(results *all, FILE *stream, const char *name) {
    json_t *file = NULL;
    char *text = malloc(MAX_BYTES + 1);
    if (!text)
        return hr_set_error(-ENOMEM, "no memory to read %s", name);
    size_t bytes = fread(text, 1, MAX_BYTES + 1, stream);
    int status = ferror(stream) ? hr_set_error(-EIO, "cannot read it: %s", strerror(errno))
                                : parse(text, bytes, &file);
    if (!status)
        status = add_figures(all, file);
    json_decref(file);
    free(text);
    return status ? hr_set_error(status, "%s: %s", name, hr_last_error()) : 0;
}

void results_free(results *all) {
    while (all->count)
        json_decref(all->figures[--all->count].file);
}
