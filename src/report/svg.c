#include "report/svg.h"

#include <math.h>

#include "report/canvas.h"

#define FAINT "fill=\"" FAINT_INK "\""

enum {
    TITLE_FONT = 15,
    TAG_HEIGHT = 17,
    TAG_PADDING = 4,
    GAP = 6
};

static const double SHOWN_SCALE = 1.5; /* of a file by itself; a page sets its own */

static void draw_paths(canvas *page, const chart *shown) {
    path paths[MAX_FIELDS];
    size_t count = paths_of(shown->figure, shown, paths);
    for (const path *next = paths; next < paths + count; ++next) {
        sentence line = {""};
        append(&line, "Path%s%s: %s", *next->medium.text ? ", " : "", next->medium.text,
               next->text);
        draw_paragraph(page, SMALL_FONT, FAINT, line.text);
    }
    if (!count)
        draw_paragraph(page, SMALL_FONT, FAINT, "Path: not recorded");
}

static void draw_tag(canvas *page, double *x, const char *text, const char *ink, const char *fill) {
    double width = text_width(text, SMALL_FONT) * BOLD_WIDTH + 2 * TAG_PADDING;
    if (*x > MARGIN && *x + width > RIGHT_EDGE) {
        *x = MARGIN;
        page->y += TAG_HEIGHT + GAP / 2.0;
    }
    char style[LABEL_BYTES];
    snprintf(style, sizeof style,
             "font-size=\"%d\" font-weight=\"600\" text-anchor=\"middle\" fill=\"%s\"", SMALL_FONT,
             ink);
    draw(page, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%d\" rx=\"3\" fill=\"%s\"/>\n",
         *x, page->y, width, TAG_HEIGHT, fill);
    draw_text(page, *x + width / 2, page->y + SMALL_FONT + 1.5, style, text);
    *x += width + GAP;
}

static void draw_tags(canvas *page, const chart *shown) {
    const report_figure *figure = shown->figure;
    double x = MARGIN;
    sentence line = {""};
    append(&line, "%s: %s, required %s", verdict_text(figure->verdict), value_text(figure).text,
           target_text(figure, figure->required).text);
    if (figure->verdict == VERDICT_MET)
        draw_tag(page, &x, line.text, "#12602f", "#dcf2e3");
    else if (figure->verdict == VERDICT_MISSED)
        draw_tag(page, &x, line.text, "#fff", ALARM);
    else if (figure->verdict >= VERDICT_SKIPPED)
        draw_tag(page, &x, "unfinished", "#fff", ALARM);
    if (*figure->caveat)
        draw_tag(page, &x, "not comparable", "#6b4a00", "#fdf0cd");
    const char *simulation = simulation_text(figure, shown);
    if (*simulation)
        draw_tag(page, &x, simulation, "#4b2d8c", "#ebe4fa");
    /* The benchmarks make all their own data. */
    bool compiled = *text_in(figure->notes, "compiler");
    draw_tag(page, &x, compiled ? "from the compiler" : "generated data", FAINT_INK, "#edf0f4");
    page->y += TAG_HEIGHT;
}

static void draw_chart(canvas *page, const chart *shown, bool alone) {
    static void (*const plots[])(canvas *, const chart *) = {
        [CHART_BARS] = draw_bars, [CHART_LINES] = draw_lines, [CHART_TIMELINE] = draw_timeline};
    const report_figure *figure = shown->figure;
    sentence line = {""};
    append(&line, "%s%s%s", figure->name, *shown->title ? ": " : "", shown->title);
    draw_paragraph(page, TITLE_FONT, "font-weight=\"700\"", line.text);
    if (alone)
        draw_paragraph(page, FONT, FAINT, figure->about);
    page->y += GAP / 2.0;
    draw_tags(page, shown);
    page->y += 2 * GAP;
    plots[shown->kind](page, shown);
    page->y += GAP;
    draw_rule(page, MARGIN, page->y, RIGHT_EDGE, page->y, GRID);
    page->y += GAP;
    draw_paths(page, shown);
    const char *compiler = text_in(figure->notes, "compiler");
    line = (sentence){""};
    if (*compiler)
        append(&line, "Compiler: %s", compiler);
    else
        append(&line, "Hardware: %s", hardware_text(figure->hardware).text);
    draw_paragraph(page, SMALL_FONT, FAINT, line.text);
    draw_paragraph(page, SMALL_FONT, FAINT, figure->caveat);
}

void svg_write(FILE *out, const chart *shown, bool alone) {
    canvas trial = {NULL, MARGIN}, page = {out, MARGIN};
    draw_chart(&trial, shown, alone);
    double height = ceil(trial.y + MARGIN - 4);
    draw(&page,
         "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %.0f\" width=\"%.0f\" "
         "height=\"%.0f\" role=\"img\" font-family=\"Helvetica,Arial,sans-serif\" font-size=\"%d\" "
         "fill=\"" INK "\" aria-label=\"",
         CHART_WIDTH, height, CHART_WIDTH * SHOWN_SCALE, height * SHOWN_SCALE, FONT);
    write_escaped(out, shown->figure->name);
    draw(&page, ": ");
    write_escaped(out, shown->title);
    draw(&page, "\">\n<rect width=\"%d\" height=\"%.0f\" rx=\"6\" fill=\"#fff\"/>\n", CHART_WIDTH,
         height);
    draw_chart(&page, shown, alone);
    draw(&page, "</svg>\n");
}
