/* What `headrace doctor` has found: topics, each a line of text with typed facts for JSON. */
#ifndef CLI_DOCTOR_REPORT_H
#define CLI_DOCTOR_REPORT_H

#include <stdbool.h>
#include <stdint.h>

enum {
    REPORT_TEXT_BYTES = 2048,
    REPORT_MAX_ENTRIES = 80
};

typedef enum entry_kind {
    ENTRY_TOPIC,
    ENTRY_TEXT,
    ENTRY_NUMBER,
    ENTRY_FLAG,
    ENTRY_UNKNOWN,
    ENTRY_ADVICE
} entry_kind;

typedef struct report {
    struct report_entry {
        entry_kind kind;
        const char *key;
        const char *label;
        int64_t number;
        char text[REPORT_TEXT_BYTES];
    } entries[REPORT_MAX_ENTRIES];
    int count;
} report;

void report_topic(report *found, const char *key, const char *label, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Facts of the last topic. Empty text, and a number or flag below 0, are unknown. */
void report_text(report *found, const char *key, const char *text);
void report_number(report *found, const char *key, int64_t number);
void report_flag(report *found, const char *key, int flag);

void report_advice(report *found, const char *format, ...) __attribute__((format(printf, 2, 3)));

void report_print(const report *found);
int report_print_json(const report *found);

#endif
