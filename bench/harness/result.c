#include "harness/result.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_INTO(text, format)                                                                  \
    do {                                                                                           \
        va_list list;                                                                              \
        va_start(list, format);                                                                    \
        vsnprintf(text, sizeof(text), format, list);                                               \
        va_end(list);                                                                              \
    } while (0)

/* A full array gives its last place again, so that callers have no failure to handle. */
static uint32_t next_place(struct result *result, uint32_t *count, uint32_t maximum) {
    if (*count < maximum)
        return (*count)++;
    result->overflowed = true;
    return maximum - 1;
}

struct series *result_series(struct result *result, const char *setting, const char *name,
                             const char *unit) {
    struct series *series = &result->series[next_place(result, &result->series_count, MAX_SERIES)];
    *series = (struct series){.unit = unit};
    snprintf(series->name, sizeof(series->name), "%s%s%s", setting ? setting : "",
             setting ? ": " : "", name);
    return series;
}

struct series *result_ratio(struct result *result, const char *setting, const char *name,
                            const struct series *above, const struct series *below) {
    struct series *ratio = result_series(result, setting, name, "x");
    ratio->runs = above->runs;
    for (uint32_t run = 0; run < ratio->runs; run++)
        ratio->values[run] = above->values[run] / below->values[run];
    return ratio;
}

struct series *result_overlap(struct result *result, const char *setting, const char *name,
                              const struct series *together, const struct series *compute,
                              const struct series *reads) {
    struct series longer = *compute;
    for (uint32_t run = 0; run < longer.runs; run++)
        if (reads->values[run] > longer.values[run])
            longer.values[run] = reads->values[run];
    return result_ratio(result, setting, name, together, &longer);
}

void result_note(struct result *result, const char *key, const char *format, ...) {
    struct note *note = &result->notes[next_place(result, &result->note_count, MAX_NOTES)];
    note->key = key;
    FORMAT_INTO(note->text, format);
}

struct table *result_table(struct result *result, const char *title, const char *const *columns) {
    struct table *table = &result->tables[next_place(result, &result->table_count, MAX_TABLES)];
    *table = (struct table){.title = title, .columns = columns};
    return table;
}

double *result_row(struct result *result, struct table *table, const char *format, ...) {
    struct table_row *row = &table->rows[next_place(result, &table->row_count, MAX_ROWS)];
    FORMAT_INTO(row->label, format);
    return row->cells;
}

static int compare_numbers(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double percentile(double *values, size_t count, uint32_t percent) {
    qsort(values, count, sizeof(*values), compare_numbers);
    return count ? values[(count * percent + 99) / 100 - 1] : 0;
}

struct summary series_summary(const struct series *series) {
    uint32_t runs = series->runs;
    if (!runs)
        return (struct summary){0};
    double sorted[MAX_RUNS];
    memcpy(sorted, series->values, sizeof(sorted));
    qsort(sorted, runs, sizeof(double), compare_numbers);
    double median = (sorted[(runs - 1) / 2] + sorted[runs / 2]) / 2;
    double range = sorted[runs - 1] - sorted[0];
    return (struct summary){median, sorted[0], sorted[runs - 1], median > 0 ? range / median : 0};
}

double series_median(const struct series *series) {
    return series_summary(series).median;
}

double series_cores(const struct series *series) {
    return series->cpu_seconds / series->seconds;
}
