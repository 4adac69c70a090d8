#include "report/canvas.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

enum {
    WANTED_STEPS = 4,
    MAX_PARAGRAPH_LINES = 5,

    FIRST_WIDE_LEAD = 0xE3 /* of the UTF-8 of East Asian scripts, and of emoji */
};

void draw(canvas *page, const char *format, ...) {
    if (!page->out)
        return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(page->out, format, arguments);
    va_end(arguments);
}

/* The text is valid UTF-8. XML has no way to write control characters, U+FFFE or U+FFFF. */
static void write_part(FILE *out, const char *text, const char *end) {
    for (; out && text < end; ++text) {
        bool is_not_character =
            !strncmp(text, "\xEF\xBF\xBE", 3) || !strncmp(text, "\xEF\xBF\xBF", 3);
        if (is_not_character || ((unsigned char)*text < ' ' && !strchr("\t\n\r", *text))) {
            fputs("\xEF\xBF\xBD", out);
            text += is_not_character ? 2 : 0;
        } else if (strchr("<>&\"'", *text)) {
            fprintf(out, "&#%d;", *text);
        } else {
            fputc(*text, out);
        }
    }
}

void write_escaped(FILE *out, const char *text) {
    write_part(out, text, text + strlen(text));
}

/* In units of the font's size. They allow for DejaVu Sans, which many Linux systems have in place
 * of Helvetica, and which is a tenth wider. */
static double byte_width(char byte) {
    static const double narrow = 0.35, usual = 0.63, capital = 0.72, wide = 1;
    unsigned char code = (unsigned char)byte;
    if (continues_character(byte))
        return 0;
    if (code >= FIRST_WIDE_LEAD || strchr("mwMW%@", byte))
        return wide;
    return strchr(" fijlrtI.,:;/()|'-", byte) ? narrow
           : code >= 'A' && code <= 'Z'       ? capital
                                              : usual;
}

double text_width(const char *text, double font) {
    double width = 0;
    for (; *text; ++text)
        width += byte_width(*text) * font;
    return width;
}

void draw_text(canvas *page, double x, double y, const char *style, const char *text) {
    draw(page, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, style);
    write_escaped(page->out, text);
    draw(page, "</text>\n");
}

/* Where a line ends: after its last whole word, or inside a word that is longer than a line. */
static const char *line_end(const char *text, double room) {
    const char *space = NULL, *at = text;
    for (; *at; ++at) {
        double width = byte_width(*at);
        space = *at == ' ' && at > text ? at : space;
        if (width > 0 && (room -= width) < 0 && at > text)
            return space ? space : at;
    }
    return at;
}

int draw_wrapped(canvas *page, text_box box, const char *text) {
    int lines = 0;
    if (strstr(box.style, "font-weight"))
        box.width /= BOLD_WIDTH;
    while (*text && lines < box.max_lines) {
        const char *end = line_end(text, box.width / box.font);
        bool cut = *end && lines + 1 == box.max_lines;
        if (cut)
            end = line_end(text, box.width / box.font - 1);
        draw(page, "<text x=\"%.1f\" y=\"%.1f\" font-size=\"%g\" %s>", box.x,
             box.y + lines++ * (box.font + 2), box.font, box.style);
        write_part(page->out, text, end);
        draw(page, "%s</text>\n", cut ? "…" : "");
        text = end + strspn(end, " ");
    }
    return lines;
}

void draw_paragraph(canvas *page, double font, const char *style, const char *text) {
    text_box box = {MARGIN, page->y + font, RIGHT_EDGE - MARGIN, font, MAX_PARAGRAPH_LINES, style};
    int lines = draw_wrapped(page, box, text);
    page->y += lines * (font + 2) + (lines ? 2 : 0);
}

void draw_tooltip(canvas *page, const char *element, const char *row, const char *column,
                  double value, const char *unit) {
    draw(page, "><title>");
    write_escaped(page->out, row);
    draw(page, "%s", *row ? ", " : "");
    write_escaped(page->out, column);
    draw(page, ": %s ", number_text(value).text);
    write_escaped(page->out, unit_text(unit));
    draw(page, "</title></%s>\n", element);
}

void draw_rule(canvas *page, double x1, double y1, double x2, double y2, const char *colour) {
    draw(page, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"%s\"/>\n", x1, y1, x2, y2, colour);
}

/* Most are from Okabe and Ito's palette, which colour-blind readers can tell apart. */
const char *colour_of(size_t index) {
    static const char *const colours[] = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                          "#56b4e9", "#d55e00", "#6b5b95", "#7f7f7f"};
    return colours[index % (sizeof colours / sizeof *colours)];
}

axis axis_for(double least, double maximum, bool logarithmic, double from, double to) {
    static const double tiny = 1e-30;
    axis scale = {.logarithmic = logarithmic, .from = from, .to = to};
    double low = logarithmic ? log10(least) : fmin(least, 0);
    double high = logarithmic ? log10(maximum) : fmax(maximum, 0);
    if (!(high - low > tiny))
        high = low + 1;
    double rough = (high - low) / WANTED_STEPS, step = pow(10, floor(log10(rough)));
    step *= rough > 5 * step ? 10 : rough > 2.5 * step ? 5 : rough > 1.25 * step ? 2 : 1;
    if (logarithmic)
        step = fmax(step, 1);
    for (long count = lround(floor(low / step)); scale.tick_count < MAX_TICKS; ++count) {
        double tick = (double)count * step;
        scale.ticks[scale.tick_count++] = logarithmic ? pow(10, tick) : tick;
        if (tick >= high)
            break;
    }
    scale.least = scale.ticks[0];
    scale.maximum = scale.ticks[scale.tick_count - 1];
    return scale;
}

double axis_place(const axis *scale, double value) {
    double share = scale->logarithmic
                       ? log(value / scale->least) / log(scale->maximum / scale->least)
                       : (value - scale->least) / (scale->maximum - scale->least);
    return scale->from + fmin(fmax(share, 0), 1) * (scale->to - scale->from);
}

void chart_extent(const chart *shown, double *least, double *maximum) {
    *least = *maximum = shown->has_target ? shown->figure->required : NAN;
    for (size_t row = 0; row < shown->row_count; ++row)
        for (size_t column = 0; column < shown->column_count; ++column) {
            cell content = shown->cells[row][column];
            *least = fmin(*least, fmin(content.value, content.least));
            *maximum = fmax(*maximum, fmax(content.value, content.maximum));
        }
}
