/* Horizontal bars, each with its name and its number. */
#include <math.h>
#include <string.h>

#include "report/canvas.h"

enum {
    BAR = 13,
    BAR_GAP = 5,
    GROUP_GAP = 4,
    NAME_GAP = 8,
    WIDEST_NAME = 176,
    MAX_NAME_LINES = 4,
    NUMBER_ROOM = 52
};

/* A single column is named by the chart's title, or above its bars, and its rows name the bars. */
static bool is_grouped(const chart *shown) {
    return shown->column_count > 1 || !*shown->rows[0].text;
}

static double name_width(const chart *shown) {
    bool grouped = is_grouped(shown);
    double widest = 0;
    for (size_t i = 0; i < (grouped ? shown->column_count : shown->row_count); ++i)
        widest = fmax(widest, text_width((grouped ? shown->columns : shown->rows)[i].text, FONT));
    return fmin(widest + 1, WIDEST_NAME);
}

static void draw_bar(canvas *page, const chart *shown, const axis *scale, size_t row,
                     size_t column) {
    cell content = shown->cells[row][column];
    const char *name = is_grouped(shown) ? shown->columns[column].text : shown->rows[row].text;
    text_box box = {MARGIN, page->y + BAR - 2, scale->from - NAME_GAP - MARGIN,
                    FONT,   MAX_NAME_LINES,    ""};
    int lines = draw_wrapped(page, box, name);
    double extra = lines > 1 ? (lines - 1) * (FONT + 2) : 0, top = page->y + extra / 2;
    double zero = axis_place(scale, 0), end = axis_place(scale, content.value);
    double middle = top + BAR / 2.0;
    draw(page, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%d\" rx=\"1.5\" fill=\"%s\"",
         fmin(zero, end), top, fmax(fabs(end - zero), 1), BAR, colour_of(column));
    draw_tooltip(page, "rect", shown->rows[row].text, shown->columns[column].text, content.value,
                 shown->unit.text);
    if (content.least < content.maximum) {
        double least = axis_place(scale, content.least),
               maximum = axis_place(scale, content.maximum);
        draw(page, "<path d=\"M%.1f %.1fv6m0 -3H%.1fm0 -3v6\" fill=\"none\" stroke=\"" INK "\"/>\n",
             least, middle - 3, maximum);
    }
    draw_text(page, RIGHT_EDGE, top + BAR - 2, "font-weight=\"600\" text-anchor=\"end\"",
              number_text(content.value).text);
    page->y += BAR + extra + BAR_GAP;
}

/* Marks the required value on a bar that ends here, and names the mark below the last such bar. */
static void draw_target(canvas *page, const chart *shown, const axis *scale, double top,
                        size_t place) {
    const report_figure *figure = shown->figure;
    double x = axis_place(scale, figure->required);
    draw(page, "<path d=\"M%.1f %.1fV%.1f\" " TARGET_STROKE "/>\n", x, top - 3, page->y - 2);
    size_t columns = shown->column_count;
    while (++place < shown->row_count * columns)
        if (target_applies(shown, place / columns, place % columns) &&
            !isnan(shown->cells[place / columns][place % columns].value))
            return;
    char text[2 * LABEL_BYTES];
    snprintf(text, sizeof text, "required %s", target_text(figure, figure->required).text);
    draw_text(page, fmin(x, RIGHT_EDGE - text_width(text, FONT) / 2), page->y + FONT - 2,
              "text-anchor=\"middle\" fill=\"" ALARM "\"", text);
    page->y += LINE_HEIGHT + GROUP_GAP;
}

static void draw_heading(canvas *page, const char *text) {
    draw_paragraph(page, FONT, "font-weight=\"600\"", text);
    page->y += 2;
}

void draw_bars(canvas *page, const chart *shown) {
    double least = 0, maximum = 0;
    chart_extent(shown, &least, &maximum);
    axis scale = {.least = fmin(least, 0),
                  .maximum = maximum > 0 || least < 0 ? fmax(maximum, 0) : 1,
                  .from = MARGIN + name_width(shown) + NAME_GAP,
                  .to = RIGHT_EDGE - NUMBER_ROOM};
    bool grouped = is_grouped(shown);
    const char *only = shown->columns[0].text;
    if (!grouped && !strstr(shown->title, only) && strcmp(only, "rate"))
        draw_heading(page, only);
    for (size_t row = 0; row < shown->row_count; ++row) {
        if (grouped) {
            page->y += row ? GROUP_GAP : 0;
            draw_heading(page, shown->rows[row].text);
        }
        for (size_t column = 0; column < shown->column_count; ++column) {
            double top = page->y;
            if (isnan(shown->cells[row][column].value))
                continue;
            draw_bar(page, shown, &scale, row, column);
            if (target_applies(shown, row, column))
                draw_target(page, shown, &scale, top, row * shown->column_count + column);
        }
    }
}
