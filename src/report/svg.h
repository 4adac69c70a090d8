/* One chart as SVG, with all that is needed to read it out of its page. */
#ifndef REPORT_SVG_H
#define REPORT_SVG_H

#include "report/chart.h"

/* An <svg> element, which is also a whole .svg file. One that stands `alone` says what its figure
 * is, as the page otherwise does. */
void svg_write(FILE *out, const chart *shown, bool alone);

#endif
