#include "cli/doctor/report.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "apps/common/json_output.h"
#include "headrace/headrace.h"

typedef struct report_entry entry;

/* The number of entries does not depend on the input, and stays below the limit. */
static entry *add(report *found, entry_kind kind, const char *key) {
    found->count += found->count < REPORT_MAX_ENTRIES;
    entry *added = &found->entries[found->count - 1];
    *added = (entry){.kind = kind, .key = key};
    return added;
}

void report_topic(report *found, const char *key, const char *label, const char *format, ...) {
    entry *topic = add(found, ENTRY_TOPIC, key);
    topic->label = label;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(topic->text, sizeof topic->text, format, arguments);
    va_end(arguments);
}

void report_text(report *found, const char *key, const char *text) {
    snprintf(add(found, *text ? ENTRY_TEXT : ENTRY_UNKNOWN, key)->text, REPORT_TEXT_BYTES, "%s",
             text);
}

void report_number(report *found, const char *key, int64_t number) {
    add(found, number < 0 ? ENTRY_UNKNOWN : ENTRY_NUMBER, key)->number = number;
}

void report_flag(report *found, const char *key, int flag) {
    add(found, flag < 0 ? ENTRY_UNKNOWN : ENTRY_FLAG, key)->number = flag;
}

void report_advice(report *found, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(add(found, ENTRY_ADVICE, NULL)->text, REPORT_TEXT_BYTES, format, arguments);
    va_end(arguments);
}

/* A file's name may hold anything, and must not steer the terminal. */
static void print_line(const char *text) {
    for (; *text; ++text)
        putchar(iscntrl((unsigned char)*text) ? '?' : *text);
    putchar('\n');
}

void report_print(const report *found) {
    const entry *end = found->entries + found->count;
    for (const entry *topic = found->entries; topic < end; ++topic) {
        if (topic->kind == ENTRY_TOPIC) {
            printf("%-15s", topic->label);
            print_line(topic->text);
        }
    }
    bool advised = false;
    for (const entry *advice = found->entries; advice < end; ++advice) {
        if (advice->kind == ENTRY_ADVICE) {
            printf("%s- ", advised ? "" : "\nWhat would make it faster:\n");
            print_line(advice->text);
            advised = true;
        }
    }
    if (!advised)
        puts("\nNothing was found that would make it faster.");
}

#ifdef HR_WITH_JANSSON

static json_t *value_of(const entry *fact) {
    if (fact->kind == ENTRY_NUMBER)
        return json_integer(fact->number);
    if (fact->kind == ENTRY_FLAG)
        return json_boolean(fact->number);
    return fact->kind == ENTRY_UNKNOWN ? json_null() : json_output_text(fact->text);
}

/* Jansson takes a NULL anywhere and fails, so failures are only gathered. */
int report_print_json(const report *found) {
    json_t *all = json_pack("{ss}", "version", hr_version());
    json_t *advice = json_array();
    json_t *topic = NULL;
    int failed = 0;
    for (const entry *fact = found->entries; !failed && fact < found->entries + found->count;
         ++fact) {
        if (fact->kind == ENTRY_TOPIC)
            failed = json_object_set_new(all, fact->key,
                                         topic = json_pack("{so}", "summary", value_of(fact)));
        else if (fact->kind == ENTRY_ADVICE)
            failed = json_array_append_new(advice, value_of(fact));
        else
            failed = json_object_set_new(topic, fact->key, value_of(fact));
    }
    failed |= json_object_set_new(all, "advice", advice);
    if (failed)
        json_decref(all);
    return json_output_print(failed ? NULL : all);
}

#else

int report_print_json(const report *found) {
    (void)found;
    return json_output_check();
}

#endif
