#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "headrace/headrace.h"

/* Room for the longest path, and its cause. */
enum {
    MESSAGE_BYTES = 5120
};

static _Thread_local char message[MESSAGE_BYTES];

const char *hr_version(void) {
    return HR_VERSION;
}

const char *hr_last_error(void) {
    return message;
}

int hr_set_error(int status, const char *format, ...) {
    char text[MESSAGE_BYTES]; /* The arguments may point into `message`. */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
    return status;
}
