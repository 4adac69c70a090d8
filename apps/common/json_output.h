/* What --json prints. Only json_output_check() is there in a build without Jansson. */
#ifndef APPS_COMMON_JSON_OUTPUT_H
#define APPS_COMMON_JSON_OUTPUT_H

/* Returns -ENOTSUP, with the cause, in such a build. */
int json_output_check(void);

#ifdef HR_WITH_JANSSON
#include <jansson.h>

/* Returns a string for text that need not be UTF-8, such as a path. If it is not, "?" stands for
 * each byte outside ASCII. */
json_t *json_output_text(const char *text);

/* Prints a value on standard output, and frees it. NULL, from a call that failed, is -ENOMEM. */
int json_output_print(json_t *value);
#endif

#endif
