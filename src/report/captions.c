#include "report/captions.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define SIMULATED "simulated drive"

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

static bool is_simulated(const char *text) {
    return strstr(text, SIMULATED) != NULL;
}

/* Gives the path that a note tells, or NULL; and the medium that its key names, if any. */
static const char *path_in(json_t *notes, const char *key, label *medium) {
    const char *text = text_in(notes, key), *inside = strstr(text, "path: ");
    bool plain = !strcmp(key, "path");
    if (label_ends_in(key, "path", medium))
        return text;
    *medium = label_of(key, plain ? 0 : strlen(key));
    if (plain || starts_with(text, SIMULATED))
        return text;
    return inside ? inside + strlen("path: ") : NULL;
}

const char *path_for(const report_figure *figure, const char *subject, const char *key,
                     label *medium) {
    const char *path = path_in(figure->notes, key, medium), *other_key = NULL;
    json_t *note = NULL;
    label other;
    json_object_foreach (figure->notes, other_key, note)
        if (path_in(figure->notes, other_key, &other) && starts_with(subject, other.text))
            return starts_with(subject, medium->text) ? path : NULL;
    return path && starts_with(subject, "disk") && is_simulated(path) && *medium->text ? NULL
                                                                                       : path;
}

const char *simulation_text(const report_figure *figure, const char *subject) {
    const char *key = NULL;
    json_t *note = NULL;
    bool some = false, all = true;
    json_object_foreach (figure->notes, key, note) {
        label medium;
        const char *path = path_for(figure, subject, key, &medium);
        some |= path && is_simulated(path);
        all &= !path || is_simulated(path);
    }
    return !some ? "" : all ? "simulated" : "partly simulated";
}
