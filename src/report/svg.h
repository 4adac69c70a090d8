/* One chart as SVG, with all that is needed to read it out of its page. */
#ifndef REPORT_SVG_H
#define REPORT_SVG_H

#include "report/chart.h"

/* An <svg> element, which is also a whole .svg file. */
void svg_write(FILE *out, const chart *shown);

typedef struct sentence {
    char text[4 * LABEL_BYTES];
} sentence;

/* The device and the host in one line. */
sentence hardware_text(json_t *hardware);

/* "≥ 0.9", or "" if `target` is none. */
label target_text(const report_figure *figure, double target);

const char *verdict_text(verdict judged);

/* Whether any of the figure's paths is a simulated drive. */
bool is_simulated(const report_figure *figure);

#endif
