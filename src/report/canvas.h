/* Writing SVG: text that stays text, axes, and the parts that all charts have. */
#ifndef REPORT_CANVAS_H
#define REPORT_CANVAS_H

#include "report/captions.h"
#include "report/chart.h"

#define INK "#1c2430"
#define FAINT_INK "#566170"
#define GRID "#e3e7ec"
#define ALARM "#b3261e"
#define BOLD_WIDTH 1.13 /* over that of the same text in a regular face */
#define TARGET_STROKE "stroke=\"" ALARM "\" stroke-width=\"1.5\" stroke-dasharray=\"4 2\""

/* Narrow enough to read on a phone. Wider screens show several side by side. */
enum {
    CHART_WIDTH = 420,
    MARGIN = 14,
    RIGHT_EDGE = CHART_WIDTH - MARGIN,
    FONT = 12,
    SMALL_FONT = 11,
    LINE_HEIGHT = 15
};

/* Parts are drawn from the top down. With no stream, only their height is added up. */
typedef struct canvas {
    FILE *out;
    double y;
} canvas;

/* Markup and numbers only. Text from the results goes through write_escaped(). */
void draw(canvas *page, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Fit for HTML and XML, in an element or a quoted attribute. */
void write_escaped(FILE *out, const char *text);

/* `style` is attributes of the element, or "". */
void draw_text(canvas *page, double x, double y, const char *style, const char *text);

/* Wraps text into at most `max_lines`, the first of which has its baseline at `y`. Gives their
 * number. What does not fit ends in an ellipsis. */
typedef struct text_box {
    double x;
    double y;
    double width;
    double font;
    int max_lines;
    const char *style;
} text_box;

int draw_wrapped(canvas *page, text_box box, const char *text);

/* The same across the whole chart, below what has been drawn. */
void draw_paragraph(canvas *page, double font, const char *style, const char *text);

/* An estimate that errs on the wide side: the reader's fonts are not known. */
double text_width(const char *text, double font);

/* Ends the open tag of a shape with its tooltip, and closes the shape. */
void draw_tooltip(canvas *page, const char *element, const char *row, const char *column,
                  double value, const char *unit);

void draw_rule(canvas *page, double x1, double y1, double x2, double y2, const char *colour);

const char *colour_of(size_t index);

enum {
    MAX_TICKS = 12
};

typedef struct axis {
    double least;
    double maximum;
    bool logarithmic;
    double from; /* where those two are drawn */
    double to;
    double ticks[MAX_TICKS];
    size_t tick_count;
} axis;

/* An axis with round ticks that holds both values. A linear one holds 0 too. */
axis axis_for(double least, double maximum, bool logarithmic, double from, double to);
double axis_place(const axis *scale, double value);

/* The least and most of a chart's values and ranges, and of its target if it shows one. */
void chart_extent(const chart *shown, double *least, double *maximum);

/* Each draws a chart's plot. */
void draw_bars(canvas *page, const chart *shown);
void draw_lines(canvas *page, const chart *shown);
void draw_timeline(canvas *page, const chart *shown);

#endif
