#include "apps/common/json_output.h"

#include <ctype.h>

#include "tensorfile/files.h"

#ifdef HR_WITH_JANSSON

int json_output_check(void) {
    return 0;
}

json_t *json_output_text(const char *text) {
    json_t *string = json_string(text);
    char *copy = string ? NULL : strdup(text);
    for (char *at = copy; at && *at; ++at)
        *at = (char)(isascii(*at) ? *at : '?');
    string = copy ? json_string(copy) : string;
    free(copy);
    return string;
}

int json_output_print(json_t *value) {
    if (!value)
        return hr_set_error(-ENOMEM, "out of memory for the JSON");
    bool failed = json_dumpf(value, stdout, JSON_INDENT(2)) || putchar('\n') == EOF;
    int status = failed ? file_error("write", "standard output") : 0;
    json_decref(value);
    return status;
}

#else

int json_output_check(void) {
    return hr_set_error(-ENOTSUP, "--json needs a build with Jansson");
}

#endif
