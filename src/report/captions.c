#include "report/captions.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define SIMULATED "simulated"

static const double BYTES_PER_GIBIBYTE = 1 << 30;

void append(sentence *line, const char *format, ...) {
    size_t length = strlen(line->text), room = sizeof line->text - length;
    va_list arguments;
    va_start(arguments, format);
    bool cut = (size_t)vsnprintf(line->text + length, room, format, arguments) >= room;
    va_end(arguments);
    for (char *last = line->text + sizeof line->text - 2; cut && last >= line->text; --last) {
        cut = continues_character(*last);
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

label value_text(const report_figure *figure) {
    label made = number_text(figure->value);
    /* A near miss must not read as the target. */
    if (figure->required > 0 && strtod(made.text, NULL) == figure->required)
        snprintf(made.text, sizeof made.text, "%g", figure->value);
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

/* A note's path, if it tells one. Its key may name the medium. */
static bool path_in(json_t *notes, const char *key, path *found) {
    const char *text = text_in(notes, key), *inside = strstr(text, "path: ");
    bool plain = !strcmp(key, "path");
    bool is_settings = !strcmp(key, SIMULATED " drive") && strchr(text, '=');
    found->text = text;
    found->simulated = is_settings || strstr(text, SIMULATED " drive");
    if (label_ends_in(key, "path", &found->medium))
        return true;
    found->medium = label_of(key, plain ? 0 : strlen(key));
    if (plain || is_settings || starts_with(text, SIMULATED " drive"))
        return true;
    found->text = inside ? inside + strlen("path: ") : "";
    return inside != NULL;
}

static bool names_simulation(const chart *shown) {
    bool named = strstr(shown->subject.text, SIMULATED);
    for (size_t i = 0; i < shown->row_count; ++i)
        named |= strstr(shown->rows[i].text, SIMULATED) != NULL;
    for (size_t i = 0; i < shown->column_count; ++i)
        named |= strstr(shown->columns[i].text, SIMULATED) != NULL;
    return named;
}

static bool any_key_names_simulation(json_t *object) {
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach (object, key, member)
        if (strstr(key, SIMULATED))
            return true;
    return false;
}

/* In doubt, a chart shows a path. */
static bool is_path_of(const chart *shown, const path *candidate) {
    const report_figure *figure = shown->figure;
    const char *subject = shown->subject.text, *key = NULL;
    json_t *note = NULL;
    json_object_foreach (figure->notes, key, note) {
        path other;
        if (!path_in(figure->notes, key, &other))
            continue;
        if (other.simulated && strstr(subject, SIMULATED))
            return candidate->simulated;
        if (starts_with(subject, other.medium.text))
            return starts_with(subject, candidate->medium.text);
    }
    /* Where a figure names its simulated parts, the others are not. */
    return !candidate->simulated || !*candidate->medium.text || names_simulation(shown) ||
           !(any_key_names_simulation(figure->series) || any_key_names_simulation(figure->sweeps));
}

size_t paths_of(const report_figure *figure, const chart *shown, path *paths) {
    const char *key = NULL;
    json_t *note = NULL;
    size_t count = 0;
    json_object_foreach (figure->notes, key, note)
        count += path_in(figure->notes, key, &paths[count]) &&
                 (!shown || is_path_of(shown, &paths[count]));
    return count;
}

const char *simulation_text(const report_figure *figure, const chart *shown) {
    path paths[MAX_FIELDS];
    size_t count = paths_of(figure, shown, paths), simulated = 0;
    for (size_t i = 0; i < count; ++i)
        simulated += paths[i].simulated;
    return !simulated ? "" : simulated == count ? SIMULATED : "partly " SIMULATED;
}
