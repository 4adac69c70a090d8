#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "headrace/headrace.h"

static _Thread_local char message[HR_MESSAGE_BYTES];

const char *hr_version(void) {
    return HR_VERSION;
}

const char *hr_last_error(void) {
    return message;
}

int hr_set_error(int status, const char *format, ...) {
    char text[HR_MESSAGE_BYTES]; /* The arguments may point into `message`. */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
    return status;
}
