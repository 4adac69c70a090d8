/* The words that both the page and its charts say of a figure. */
#ifndef REPORT_CAPTIONS_H
#define REPORT_CAPTIONS_H

#include "report/chart.h"

typedef struct sentence {
    char text[4 * LABEL_BYTES];
} sentence;

/* What does not fit is cut off between two characters. */
void append(sentence *line, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The device and the host in one line. */
sentence hardware_text(json_t *hardware);

label value_text(const report_figure *figure);

/* "≥ 0.9", or "" if `target` is none. */
label target_text(const report_figure *figure, double target);

const char *verdict_text(verdict judged);

typedef struct path {
    label medium; /* "disk", or "" for the figure's main path */
    const char *text;
    bool simulated;
} path;

/* The paths that a figure's notes tell, up to MAX_FIELDS. With a chart, only those it shows. */
size_t paths_of(const report_figure *figure, const chart *shown, path *paths);

/* "simulated", "partly simulated" or "", by those paths. */
const char *simulation_text(const report_figure *figure, const chart *shown);

#endif
