/* The words that both the page and its charts say of a figure. */
#ifndef REPORT_CAPTIONS_H
#define REPORT_CAPTIONS_H

#include "report/results.h"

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

/* The path that the note `key` tells, and its medium if it names one. NULL if it tells none, or if
 * `subject` is plainly on another medium. "" is the subject of the whole figure. */
const char *path_for(const report_figure *figure, const char *subject, const char *key,
                     label *medium);

/* "simulated", "partly simulated" or "", by the subject's paths. */
const char *simulation_text(const report_figure *figure, const char *subject);

#endif
