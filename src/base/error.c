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

hr_saved_error hr_error_save(int status) {
    hr_saved_error saved = {.status = status};
    memcpy(saved.message, message, strlen(message));
    return saved;
}

void hr_error_keep_first(hr_saved_error *saved, int status) {
    if (status && !saved->status)
        *saved = hr_error_save(status);
}

int hr_error_restore(const hr_saved_error *saved) {
    return hr_set_error(saved->status, "%s", saved->message);
}
