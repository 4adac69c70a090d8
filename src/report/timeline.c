/* Intervals along one axis of time: a band for each table, and in it a lane for each activity. */
#include <math.h>

#include "report/canvas.h"

enum {
    TRACK = 12,
    TRACK_GAP = 2,
    LANE_GAP = 4,
    MAX_TRACKS = 4,
    NAME_WIDTH = 58
};

typedef struct interval {
    label lane;
    double start;
    double end;
} interval;

/* A row's members are pairs of a start and an end. */
static bool interval_in(json_t *row, size_t lane, interval *found) {
    void *at = json_object_iter(row);
    for (size_t i = 0; at && i < 2 * lane; ++i)
        at = json_object_iter_next(row, at);
    if (!at)
        return false;
    label_ends_in(json_object_iter_key(at), "start", &found->lane);
    found->start = json_number_value(json_object_iter_value(at));
    found->end = json_number_value(json_object_iter_value(json_object_iter_next(row, at)));
    return true;
}

static void widen(json_t *table, double *least, double *maximum) {
    const char *name = NULL, *key = NULL;
    json_t *row = NULL, *value = NULL;
    json_object_foreach (table, name, row)
        json_object_foreach (row, key, value) {
            *least = fmin(*least, json_number_value(value));
            *maximum = fmax(*maximum, json_number_value(value));
        }
}

/* Intervals that overlap go on tracks of their own. Returns false if no row has the lane. */
static bool draw_lane(canvas *page, const chart *shown, json_t *table, size_t lane,
                      const axis *time) {
    double busy_until[MAX_TRACKS];
    size_t tracks = 0;
    const char *name = NULL;
    json_t *row = NULL;
    interval next;
    json_object_foreach (table, name, row) {
        if (!interval_in(row, lane, &next))
            continue;
        size_t track = 0;
        while (track < tracks && track + 1 < MAX_TRACKS && busy_until[track] > next.start)
            ++track;
        tracks += track == tracks;
        busy_until[track] = next.end;
        double left = axis_place(time, next.start), width = axis_place(time, next.end) - left;
        /* A sliver of white tells neighbours apart. */
        draw(page, "<rect x=\"%.2f\" y=\"%.1f\" width=\"%.2f\" height=\"%d\" fill=\"%s\"", left,
             page->y + (double)track * (TRACK + TRACK_GAP),
             width > 3 ? width - 0.7 : fmax(width, 0.3), TRACK, colour_of(lane));
        draw_tooltip(page, "rect", name, next.lane.text, next.end - next.start, shown->unit.text);
    }
    if (!tracks)
        return false;
    draw_wrapped(page, (text_box){MARGIN, page->y + TRACK - 2, NAME_WIDTH - 4, FONT, 1, ""},
                 next.lane.text);
    page->y += (double)tracks * (TRACK + TRACK_GAP) + LANE_GAP;
    return true;
}

static void draw_bands(canvas *page, const chart *shown, const axis *time) {
    const char *title = NULL;
    json_t *table = NULL;
    json_object_foreach (shown->figure->sweeps, title, table) {
        if (!is_timeline(table))
            continue;
        double start = NAN, end = NAN;
        widen(table, &start, &end);
        char heading[4 * LABEL_BYTES];
        snprintf(heading, sizeof heading, "%s: %s %s", title, number_text(end - start).text,
                 unit_text(shown->unit.text));
        draw_paragraph(
            page, FONT,
            "font-weight=\"600\" stroke=\"#fff\" stroke-width=\"3\" paint-order=\"stroke\"",
            heading);
        page->y += TRACK_GAP;
        size_t lane = 0;
        while (draw_lane(page, shown, table, lane, time))
            ++lane;
        page->y += LANE_GAP;
    }
}

void draw_timeline(canvas *page, const chart *shown) {
    double least = 0, maximum = 0;
    const char *title = NULL;
    json_t *table = NULL;
    json_object_foreach (shown->figure->sweeps, title, table)
        if (is_timeline(table))
            widen(table, &least, &maximum);
    axis time = axis_for(least, maximum, false, MARGIN + NAME_WIDTH, RIGHT_EDGE - FONT);
    if (maximum > time.least) /* The longest band takes the whole width. */
        time.maximum = maximum;
    canvas trial = {NULL, page->y};
    draw_bands(&trial, shown, &time);
    for (size_t i = 0; i < time.tick_count && time.ticks[i] <= time.maximum; ++i) {
        double x = axis_place(&time, time.ticks[i]);
        draw_rule(page, x, page->y + LINE_HEIGHT, x, trial.y, GRID);
        draw_text(page, x, trial.y + FONT, "text-anchor=\"middle\" fill=\"" FAINT_INK "\"",
                  number_text(time.ticks[i]).text);
    }
    draw_bands(page, shown, &time);
    page->y += LINE_HEIGHT;
}
