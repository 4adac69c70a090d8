/* Curves over the positions of a chart's rows. */
#include <math.h>
#include <string.h>

#include "report/canvas.h"

enum {
    PLOT_HEIGHT = 190,
    KEY_WIDTH = 22,
    KEY_GAP = 14,
    TICK_GAP = 6,
    /* An axis is logarithmic if its values differ by so large a factor. */
    WIDE_X = 16,
    WIDE_Y = 50
};

static const double SMALLEST_LOGARITHMIC = 1e-30;

static bool is_ideal(const chart *shown, size_t column) {
    return !strncmp(shown->columns[column].text, "ideal", strlen("ideal"));
}

static void draw_stroke(canvas *page, const chart *shown, size_t column) {
    bool ideal = is_ideal(shown, column);
    draw(page, "\" fill=\"none\" stroke=\"%s\" stroke-linejoin=\"round\" %s/>\n",
         ideal ? FAINT_INK : colour_of(column),
         ideal ? "stroke-width=\"1.5\" stroke-dasharray=\"5 4\"" : "stroke-width=\"2\"");
}

static void draw_legend(canvas *page, const chart *shown) {
    double x = MARGIN;
    for (size_t column = 0; column < shown->column_count; ++column) {
        const char *name = shown->columns[column].text;
        double width = KEY_WIDTH + text_width(name, FONT);
        if (x > MARGIN && x + width > RIGHT_EDGE) {
            x = MARGIN;
            page->y += LINE_HEIGHT;
        }
        draw(page, "<path d=\"M%.1f %.1fh%d", x, page->y + FONT - 4, KEY_WIDTH - 5);
        draw_stroke(page, shown, column);
        text_box box = {x + KEY_WIDTH, page->y + FONT, RIGHT_EDGE - KEY_WIDTH - x, FONT, 1, ""};
        draw_wrapped(page, box, name);
        x += width + KEY_GAP;
    }
    page->y += LINE_HEIGHT + FONT / 2.0;
}

/* Gives the left edge of the plot. */
static double draw_y_axis(canvas *page, const axis *y) {
    double left = 0;
    for (size_t i = 0; i < y->tick_count; ++i)
        left = fmax(left, MARGIN + text_width(number_text(y->ticks[i]).text, FONT) + TICK_GAP);
    for (size_t i = 0; i < y->tick_count; ++i) {
        double level = axis_place(y, y->ticks[i]);
        draw_rule(page, left, level, RIGHT_EDGE, level, i ? GRID : FAINT_INK);
        draw_text(page, left - TICK_GAP, level + 4, "text-anchor=\"end\" fill=\"" FAINT_INK "\"",
                  number_text(y->ticks[i]).text);
    }
    return left;
}

/* Every row has a tick, and a name too where there is room. */
static void draw_x_axis(canvas *page, const chart *shown, const axis *x, const axis *y) {
    double taken = 0;
    for (size_t row = 0; row < shown->row_count; ++row) {
        const char *tick = shown->positions[row].tick.text;
        double place = axis_place(x, shown->positions[row].x), half = text_width(tick, FONT) / 2;
        draw_rule(page, place, y->from, place, y->from + 4, FAINT_INK);
        if (place - half < taken)
            continue;
        draw_text(page, place, y->from + LINE_HEIGHT + 2,
                  "text-anchor=\"middle\" fill=\"" FAINT_INK "\"", tick);
        taken = place + half + TICK_GAP;
    }
    const char *quantity = shown->positions[shown->row_count - 1].axis.text;
    char name[2 * LABEL_BYTES];
    snprintf(name, sizeof name, "%s%s", *quantity ? quantity : shown->subject.text,
             x->logarithmic && y->logarithmic ? " (both axes logarithmic)"
             : x->logarithmic                 ? " (logarithmic)"
             : y->logarithmic                 ? " (the vertical axis is logarithmic)"
                                              : "");
    text_box box = {
        (x->from + x->to) / 2,   y->from + 2 * LINE_HEIGHT + 3, x->to - x->from, FONT, 1,
        "text-anchor=\"middle\""};
    draw_wrapped(page, box, name);
    page->y = box.y + TICK_GAP;
}

static void draw_curve(canvas *page, const chart *shown, size_t column, const axis *x,
                       const axis *y) {
    char move = 'M';
    draw(page, "<path d=\"");
    for (size_t row = 0; row < shown->row_count; ++row) {
        double value = shown->cells[row][column].value;
        if (!isnan(value))
            draw(page, "%c%.1f %.1f", move, axis_place(x, shown->positions[row].x),
                 axis_place(y, value));
        move = isnan(value) ? 'M' : 'L';
    }
    draw_stroke(page, shown, column);
    for (size_t row = 0; row < shown->row_count && !is_ideal(shown, column); ++row) {
        cell content = shown->cells[row][column];
        double place = axis_place(x, shown->positions[row].x);
        if (isnan(content.value))
            continue;
        if (content.least < content.maximum)
            draw_rule(page, place, axis_place(y, content.least), place,
                      axis_place(y, content.maximum), colour_of(column));
        draw(page, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\" fill=\"%s\"", place,
             axis_place(y, content.value), colour_of(column));
        draw_tooltip(page, "circle", shown->rows[row].text, shown->columns[column].text,
                     content.value, shown->unit.text);
    }
}

void draw_lines(canvas *page, const chart *shown) {
    if (shown->column_count > 1 || !strstr(shown->title, shown->columns[0].text))
        draw_legend(page, shown);
    page->y += FONT / 2.0;
    double least = 0, maximum = 0;
    chart_extent(shown, &least, &maximum);
    axis y = axis_for(least, maximum, least > SMALLEST_LOGARITHMIC && maximum > least * WIDE_Y,
                      page->y + PLOT_HEIGHT, page->y);
    double left = draw_y_axis(page, &y);
    const position *first = &shown->positions[0], *last = &shown->positions[shown->row_count - 1];
    axis x = {.least = first->x,
              .maximum = last->x,
              .logarithmic = first->x > 0 && last->x >= first->x * WIDE_X,
              .from = left + KEY_GAP,
              .to = RIGHT_EDGE - fmax(text_width(last->tick.text, FONT) / 2, KEY_GAP)};
    draw_x_axis(page, shown, &x, &y);
    if (shown->has_target) {
        double level = axis_place(&y, shown->figure->required);
        draw(page, "<path d=\"M%.1f %.1fH%d\" " TARGET_STROKE "/>\n", left, level, RIGHT_EDGE);
        draw_text(page, RIGHT_EDGE, level - 4, "text-anchor=\"end\" fill=\"" ALARM "\"",
                  "required");
    }
    for (size_t column = 0; column < shown->column_count; ++column)
        draw_curve(page, shown, column, &x, &y);
}
