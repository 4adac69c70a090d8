/* Size-tagged structures that callers pass in. */
#ifndef HEADRACE_BASE_OPTIONS_H
#define HEADRACE_BASE_OPTIONS_H

#include <stddef.h>

/* Copies one over its defaults. `from` may be NULL. Sets hr_last_error() on failure. */
int hr_options_copy(void *to, size_t size, const void *from, const char *type);

#endif
