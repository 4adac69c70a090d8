#include "report/chart.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "headrace/headrace.h"

enum {
    MIN_POINTS = 3, /* of a line */
    MAX_CURVES = 8
};

struct planner {
    chart_visitor visit;
    void *state;
    json_t *names; /* how often each has been given */
    chart whole;   /* all the numbers of one unit, */
    chart part;    /* and those of them that share a picture */
};

static const cell absent = {NAN, NAN, NAN};

planner *planner_create(chart_visitor visit, void *state) {
    planner *plan = calloc(1, sizeof *plan);
    if (!plan || !(plan->names = json_object())) {
        free(plan);
        hr_set_error(-ENOMEM, "no memory for the charts");
        return NULL;
    }
    plan->visit = visit;
    plan->state = state;
    return plan;
}

void planner_free(planner *plan) {
    if (plan)
        json_decref(plan->names);
    free(plan);
}

static void start(chart *made, const report_figure *figure, label subject, label unit) {
    made->figure = figure;
    made->kind = CHART_BARS;
    made->subject = subject;
    made->unit = unit;
    made->has_target = false;
    made->row_count = made->column_count = 0;
}

static size_t index_of(const label *labels, size_t count, const char *text) {
    size_t index = 0;
    while (index < count && strcmp(labels[index].text, text))
        ++index;
    return index;
}

/* results_check() has made sure of room. */
static void put_cell(chart *made, label row, label column, cell content) {
    if (isnan(content.value))
        return;
    size_t r = index_of(made->rows, made->row_count, row.text);
    size_t c = index_of(made->columns, made->column_count, column.text);
    if (r == made->row_count) {
        made->rows[made->row_count++] = row;
        for (size_t i = 0; i < MAX_LINES; ++i)
            made->cells[r][i] = absent;
    }
    if (c == made->column_count)
        made->columns[made->column_count++] = column;
    made->cells[r][c] = content;
}

/* What a chart's numbers are, where it has no subject to say so. */
static const char *quantity_of(const char *unit) {
    bool is_time = !strcmp(unit, "ms") || !strcmp(unit, "us") || !strcmp(unit, "s");
    return is_time ? "time" : strstr(unit, "/s") ? "rate" : "";
}

static int show(planner *plan, chart *made) {
    const char *measure = made->unit.text, *subject = made->subject.text;
    if (!*subject)
        subject = quantity_of(measure);
    if (!strcmp(measure, "x"))
        measure =
            made->column_count && !strcmp(made->columns[0].text, "speed-up") ? "speed-up" : "ratio";
    else if (!*measure && made->column_count == 1)
        measure = made->columns[0].text;
    const char *comma = *subject && *measure ? ", " : "";
    snprintf(made->title, sizeof made->title, "%s%s%s", subject, comma, measure);
    int length = snprintf(made->name, sizeof made->name, "%s/%s", slug_of(made->figure->name).text,
                          slug_of(made->title).text);
    snprintf(made->title, sizeof made->title, "%s%s%s", subject, comma, unit_text(measure));

    json_int_t uses = json_integer_value(json_object_get(plan->names, made->name)) + 1;
    if (json_object_set_new(plan->names, made->name, json_integer(uses)))
        return hr_set_error(-ENOMEM, "no memory for the charts");
    if (uses > 1)
        snprintf(made->name + length, sizeof made->name - (size_t)length, "/%d", (int)uses);
    return plan->visit(made, plan->state);
}

bool target_applies(const chart *shown, size_t row, size_t column) {
    const report_figure *figure = shown->figure;
    return shown->has_target && figure->required > 0 &&
           (json_object_size(figure->series) == 1 ||
            shown->cells[row][column].value == figure->value);
}

static void copy_row(chart *to, const chart *from, size_t row) {
    for (size_t column = 0; column < from->column_count; ++column) {
        put_cell(to, from->rows[row], from->columns[column], from->cells[row][column]);
        to->has_target |= target_applies(from, row, column);
    }
}

/* Takes the rows that share an axis with row `first`, if they make a line chart. */
static bool take_line(planner *plan, size_t first, bool *taken) {
    const chart *whole = &plan->whole;
    chart *part = &plan->part;
    size_t members[MAX_LINES], count = 0;
    for (size_t row = first; row < whole->row_count; ++row) {
        position *at = &part->positions[count];
        if (taken[row] || !label_position(whole->rows[row].text, at) ||
            !on_same_axis(at, &part->positions[0])) {
            if (row == first)
                return false;
            continue;
        }
        if (count && at->x <= at[-1].x)
            return false;
        members[count++] = row;
    }
    start(part, whole->figure, whole->subject, whole->unit);
    for (size_t i = 0; i < count; ++i)
        copy_row(part, whole, members[i]);
    if (count < MIN_POINTS || part->column_count > MAX_CURVES)
        return false;
    for (size_t i = 0; i < count; ++i)
        taken[members[i]] = true;
    part->kind = CHART_LINES;
    const char *setting = part->positions[0].setting.text;
    const char *subject = whole->subject.text;
    char both[2 * LABEL_BYTES + 2];
    snprintf(both, sizeof both, "%s, %s", subject, setting);
    if (strlen(both) < LABEL_BYTES)
        part->subject = label_of(both, strlen(both));
    return true;
}

/* Rows that lie along an axis make a line chart for each setting, and the rest make bars. */
static int show_whole(planner *plan) {
    const chart *whole = &plan->whole;
    bool taken[MAX_LINES] = {false};
    int status = 0;
    for (size_t row = 0; !status && row < whole->row_count; ++row)
        if (take_line(plan, row, taken))
            status = show(plan, &plan->part);
    start(&plan->part, whole->figure, whole->subject, whole->unit);
    for (size_t row = 0; row < whole->row_count; ++row)
        if (!taken[row])
            copy_row(&plan->part, whole, row);
    return status || !plan->part.row_count ? status : show(plan, &plan->part);
}

static label whole_label(const char *text) {
    label made;
    snprintf(made.text, sizeof made.text, "%s", text);
    return made;
}

/* A series called "SETTING: NAME" goes in row SETTING and column NAME. */
static int show_series(planner *plan, const report_figure *figure) {
    label units[MAX_LINES];
    size_t unit_count = 0;
    const char *name = NULL;
    json_t *series = NULL;
    json_object_foreach (figure->series, name, series)
        if (index_of(units, unit_count, text_in(series, "unit")) == unit_count)
            units[unit_count++] = whole_label(text_in(series, "unit"));
    int status = 0;
    for (size_t i = 0; !status && i < unit_count; ++i) {
        start(&plan->whole, figure, (label){""}, units[i]);
        plan->whole.has_target = !strcmp(units[i].text, figure->unit);
        json_object_foreach (figure->series, name, series) {
            const char *colon = strstr(name, ": ");
            if (!strcmp(text_in(series, "unit"), units[i].text))
                put_cell(&plan->whole, label_of(name, colon ? (size_t)(colon - name) : 0),
                         whole_label(colon ? colon + 2 : name),
                         (cell){number_in(series, "median"), number_in(series, "least"),
                                number_in(series, "most")});
        }
        status = show_whole(plan);
    }
    return status;
}

typedef struct column {
    const char *key;
    label name;
    label unit;
    bool shown;
} column;

/* Whether a column only repeats the numbers in the names of the rows. */
static bool is_axis(json_t *table, const char *key) {
    const char *name = NULL;
    json_t *row = NULL;
    position at;
    json_object_foreach (table, name, row)
        if (!label_position(name, &at) || at.x != number_in(row, key) || !strstr(name, key))
            return false;
    return true;
}

static size_t list_columns(json_t *table, column *columns) {
    size_t count = 0;
    const char *name = NULL, *key = NULL;
    json_t *row = NULL, *value = NULL;
    json_object_foreach (table, name, row)
        json_object_foreach (row, key, value) {
            size_t i = 0;
            while (i < count && strcmp(columns[i].key, key))
                ++i;
            if (i == count && count < MAX_FIELDS)
                columns[count++] = (column){.key = key, .shown = is_axis(table, key)};
        }
    return count;
}

/* The unit of the figure's first series that is a rate. */
static label rate_unit(const report_figure *figure) {
    const char *name = NULL;
    json_t *series = NULL;
    json_object_foreach (figure->series, name, series)
        if (strstr(text_in(series, "unit"), "/s"))
            return whole_label(text_in(series, "unit"));
    return (label){""};
}

static void find_units(const report_figure *figure, label common, column *columns, size_t count) {
    bool any = false;
    for (size_t i = 0; i < count; ++i) {
        column *next = &columns[i];
        label_split_unit(next->key, &next->name, &next->unit);
        any |= *next->unit.text != 0;
        if (!*next->name.text)
            next->name = whole_label(next->key);
        if (*next->unit.text)
            continue;
        if (strstr(next->key, "speed-up") || strstr(next->key, " / "))
            next->unit = (label){"x"};
        else if (strstr(next->key, "hit rate"))
            next->unit = (label){"hit rate"};
        else
            next->unit = i && !strcmp(next->key, "ideal") ? next[-1].unit : common;
    }
    for (size_t i = 0; i < count && !any; ++i)
        if (!*columns[i].unit.text)
            columns[i].unit = rate_unit(figure);
}

static int show_table(planner *plan, const report_figure *figure, const char *title,
                      json_t *table) {
    column columns[MAX_FIELDS];
    label subject, common;
    label_split_unit(title, &subject, &common);
    size_t count = list_columns(table, columns);
    find_units(figure, common, columns, count);
    int status = 0;
    for (size_t first = 0; !status && first < count; ++first) {
        label unit = columns[first].unit;
        start(&plan->whole, figure, subject, unit);
        plan->whole.has_target =
            json_object_size(figure->series) == 1 && !strcmp(unit.text, figure->unit);
        const char *name = NULL;
        json_t *row = NULL;
        /* Columns of no known unit may have nothing in common, so each has a chart of its own. */
        size_t end = *unit.text ? count : first + 1;
        json_object_foreach (table, name, row)
            for (size_t i = first; i < end; ++i)
                if (!columns[i].shown && !strcmp(columns[i].unit.text, unit.text))
                    put_cell(&plan->whole, whole_label(name), columns[i].name,
                             (cell){number_in(row, columns[i].key), NAN, NAN});
        for (size_t i = first; i < end; ++i)
            columns[i].shown |= !strcmp(columns[i].unit.text, unit.text);
        status = show_whole(plan);
    }
    return status;
}

bool is_timeline(json_t *table) {
    const char *name = NULL, *key = NULL;
    json_t *row = NULL, *value = NULL;
    json_object_foreach (table, name, row) {
        size_t place = 0;
        label lane;
        json_object_foreach (row, key, value)
            if (!json_is_number(value) || !label_ends_in(key, place++ % 2 ? "end" : "start", &lane))
                return false;
        if (!place || place % 2)
            return false;
    }
    return json_object_size(table) > 0;
}

static int show_timeline(planner *plan, const report_figure *figure, json_t *table) {
    json_t *row = json_object_iter_value(json_object_iter(table));
    label name, unit;
    label_split_unit(json_object_iter_key(json_object_iter(row)), &name, &unit);
    start(&plan->part, figure, (label){"timeline"}, unit);
    plan->part.kind = CHART_TIMELINE;
    return show(plan, &plan->part);
}

int planner_run(planner *plan, const report_figure *figure) {
    const char *title = NULL;
    json_t *table = NULL;
    int status = 0;
    bool has_timeline = false;
    json_object_foreach (figure->sweeps, title, table)
        if (!has_timeline && (has_timeline = is_timeline(table)))
            status = show_timeline(plan, figure, table);
    if (!status)
        status = show_series(plan, figure);
    json_object_foreach (figure->sweeps, title, table)
        if (!status && !is_timeline(table))
            status = show_table(plan, figure, title, table);
    return status;
}
