/* Turns a figure's series and sweeps into charts, knowing nothing of any one figure. */
#ifndef REPORT_CHART_H
#define REPORT_CHART_H

#include "report/results.h"

typedef enum chart_kind {
    CHART_BARS,
    CHART_LINES,
    CHART_TIMELINE /* drawn from the figure's sweeps, and without rows of its own */
} chart_kind;

/* NAN where there is no value, or no range. */
typedef struct cell {
    double value;
    double least;
    double maximum;
} cell;

/* Numbers of one unit. A line chart's rows have positions, in rising order. */
typedef struct chart {
    const report_figure *figure;
    chart_kind kind;
    char name[4 * LABEL_BYTES]; /* for --chart; no two in a report are the same */
    char title[3 * LABEL_BYTES];
    label subject; /* the table or setting that it shows, or "" */
    label unit;
    bool has_target;
    size_t row_count;
    size_t column_count;
    label rows[MAX_LINES];
    position positions[MAX_LINES];
    label columns[MAX_LINES];
    cell cells[MAX_LINES][MAX_LINES];
} chart;

/* Whether a cell is the figure itself, or one of those that a lone series sums up. */
bool target_applies(const chart *shown, size_t row, size_t column);

/* Returns 0 to go on. The chart lasts until it returns. */
typedef int (*chart_visitor)(const chart *shown, void *state);

typedef struct planner planner;

/* NULL, with hr_last_error(), if there is no memory. */
planner *planner_create(chart_visitor visit, void *state);
void planner_free(planner *plan);

/* Visits a figure's charts. Give one planner the figures of a report in order, for their names. */
int planner_run(planner *plan, const report_figure *figure);

/* Whether a table's columns are pairs of "NAME start" and "NAME end". */
bool is_timeline(json_t *table);

#endif
