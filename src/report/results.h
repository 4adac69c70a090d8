/* The JSON that `headrace bench --json` writes, checked and laid out figure by figure. */
#ifndef REPORT_RESULTS_H
#define REPORT_RESULTS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "report/labels.h"

enum {
    MAX_FIGURES = 512,
    MAX_LINES = 128, /* series of a figure, or rows of a table */
    MAX_FIELDS = 32  /* tables or notes of a figure, or columns of a table */
};

typedef enum verdict {
    VERDICT_MET,
    VERDICT_MISSED,
    VERDICT_NO_TARGET,
    VERDICT_NOT_COMPARABLE,
    VERDICT_SKIPPED,
    VERDICT_FAILED,
    VERDICT_COUNT
} verdict;

/* A member that the file lacks is "", NAN or NULL. */
typedef struct report_figure {
    const char *name;
    const char *about;
    const char *reason;
    const char *unit;
    const char *caveat;
    double value;
    double required;
    double aim;
    bool lower_is_better;
    verdict verdict;
    json_t *hardware;
    json_t *own; /* the series whose median is the value */
    json_t *series;
    json_t *notes;
    json_t *sweeps;
    json_t *file; /* holds all of the above */
} report_figure;

/* Start from zeros. */
typedef struct results {
    report_figure figures[MAX_FIGURES];
    size_t count;
} results;

/* Adds the figures of one file. Sets hr_last_error() on failure. */
int results_read(results *all, FILE *stream, const char *name);
void results_free(results *all);

/* Fails, naming the member at fault, unless the file has the form and the limits above. */
int results_check(json_t *file);

const char *text_in(json_t *object, const char *key);
double number_in(json_t *object, const char *key);

#endif
