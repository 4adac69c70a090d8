#include "report/svg.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "report/canvas.h"

#define FAINT "fill=\"" FAINT_INK "\""
#define SIMULATED "simulated"

enum {
    TITLE_FONT = 15,
    TAG_HEIGHT = 17,
    TAG_PADDING = 6,
    GAP = 6,
    LEAD_MASK = 0xC0
};

static const double BYTES_PER_GIBIBYTE = 1 << 30;
static const double SHOWN_SCALE = 1.5; /* of a file by itself; a page sets its own */

/* What does not fit is cut off between two characters. */
__attribute__((format(printf, 2, 3))) static void append(sentence *line, const char *format, ...) {
    size_t length = strlen(line->text), room = sizeof line->text - length;
    va_list arguments;
    va_start(arguments, format);
    bool cut = (size_t)vsnprintf(line->text + length, room, format, arguments) >= room;
    va_end(arguments);
    for (char *last = line->text + sizeof line->text - 2; cut && last >= line->text; --last) {
        cut = (*last & LEAD_MASK) == 0x80;
        *last = 0;
    }
}

sentence hardware_text(json_t *hardware) {
    sentence line = {""};
    const char *device = text_in(hardware, "device"), *cpu = text_in(hardware, "cpu");
    double cores = number_in(hardware, "cores"), memory = number_in(hardware, "memory_bytes");
    append(&line, "%s%s%s", *device ? device : "not recorded", *cpu ? "; " : "", cpu);
    if (cores > 0)
        append(&line, ", %g cores", cores);
    if (memory > 0)
        append(&line, ", %.0f GiB", memory / BYTES_PER_GIBIBYTE);
    return line;
}

label target_text(const report_figure *figure, double target) {
    label made = {""};
    if (target > 0)
        snprintf(made.text, sizeof made.text, "%s %g", figure->lower_is_better ? "≤" : "≥", target);
    return made;
}

const char *verdict_text(verdict judged) {
    static const char *const words[VERDICT_COUNT] = {
        "met", "MISSED", "no target", "not comparable", "skipped", "FAILED"};
    return words[judged];
}

static bool starts_with(const char *text, const char *start) {
    return *start && !strncmp(text, start, strlen(start));
}

static bool is_simulated_path(const char *text) {
    return strstr(text, SIMULATED " drive") != NULL;
}

/* Gives whether a note tells a path, and the medium that its key names, if any. */
static bool is_path(const char *key, const char *text, label *medium) {
    if (label_ends_in(key, "path", medium))
        return true;
    *medium = label_of(key, strcmp(key, "path") ? strlen(key) : 0);
    return !strcmp(key, "path") || starts_with(text, SIMULATED " drive");
}

/* A chart of one medium leaves out the paths of the others. In doubt, a path is shown. */
static bool shows_path(const chart *shown, const label *medium, const char *text) {
    const char *subject = shown->subject.text, *key = NULL;
    json_t *note = NULL;
    json_object_foreach (shown->figure->notes, key, note) {
        label other;
        if (is_path(key, text_in(shown->figure->notes, key), &other) &&
            starts_with(subject, other.text))
            return starts_with(subject, medium->text);
    }
    return !starts_with(subject, "disk") || (!*medium->text && !is_simulated_path(text));
}

bool is_simulated(const report_figure *figure) {
    const char *key = NULL;
    json_t *note = NULL;
    json_object_foreach (figure->notes, key, note)
        if (is_simulated_path(text_in(figure->notes, key)))
            return true;
    return false;
}

/* Gives whether it drew a simulated one. */
static bool draw_paths(canvas *page, const chart *shown) {
    const char *key = NULL;
    json_t *note = NULL;
    bool simulated = false, any = false;
    json_object_foreach (shown->figure->notes, key, note) {
        const char *text = text_in(shown->figure->notes, key);
        label medium;
        if (!is_path(key, text, &medium) || !shows_path(shown, &medium, text))
            continue;
        sentence line = {""};
        append(&line, "Path%s%s: %s", *medium.text ? ", " : "", medium.text, text);
        draw_paragraph(page, SMALL_FONT, FAINT, line.text);
        simulated |= is_simulated_path(text);
        any = true;
    }
    if (!any)
        draw_paragraph(page, SMALL_FONT, FAINT, "Path: not recorded");
    return simulated;
}

static void draw_tag(canvas *page, double *x, const char *text, const char *ink, const char *fill) {
    double width = text_width(text, SMALL_FONT + 0.5) + 2 * TAG_PADDING;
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
    append(&line, "%s: %s, required %s", verdict_text(figure->verdict),
           number_text(figure->value).text, target_text(figure, figure->required).text);
    if (figure->verdict == VERDICT_MET)
        draw_tag(page, &x, line.text, "#12602f", "#dcf2e3");
    else if (figure->verdict == VERDICT_MISSED)
        draw_tag(page, &x, line.text, "#fff", ALARM);
    else if (figure->verdict >= VERDICT_SKIPPED)
        draw_tag(page, &x, "unfinished", "#fff", ALARM);
    if (*figure->caveat)
        draw_tag(page, &x, "not comparable", "#6b4a00", "#fdf0cd");
    if (draw_paths(&(canvas){0}, shown))
        draw_tag(page, &x, "simulated drive", "#4b2d8c", "#ebe4fa");
    /* The benchmarks make all their own data. */
    bool compiled = *text_in(figure->notes, "compiler");
    draw_tag(page, &x, compiled ? "from the compiler" : "generated data", FAINT_INK, "#edf0f4");
    page->y += TAG_HEIGHT;
}

static void draw_chart(canvas *page, const chart *shown) {
    static void (*const plots[])(canvas *, const chart *) = {
        [CHART_BARS] = draw_bars, [CHART_LINES] = draw_lines, [CHART_TIMELINE] = draw_timeline};
    const report_figure *figure = shown->figure;
    sentence line = {""};
    append(&line, "%s%s%s", figure->name, *shown->title ? ": " : "", shown->title);
    draw_paragraph(page, TITLE_FONT, "font-weight=\"700\"", line.text);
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

void svg_write(FILE *out, const chart *shown) {
    canvas trial = {NULL, MARGIN}, page = {out, MARGIN};
    draw_chart(&trial, shown);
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
    draw_chart(&page, shown);
    draw(&page, "</svg>\n");
}
