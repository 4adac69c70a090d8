/* The transfers' settings: from the caller, the environment, or the defaults. */
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "base/workers.h"
#include "transfer/pipeline.h"

enum {
    MAX_BUFFERS = 1024,
    DEFAULT_BUFFERS = 32,
    DEFAULT_BUFFER_BYTES = 2 << 20
};

static const char *variable(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

static int resolve_number(const char *field, const char *name, uint32_t *value, uint32_t usual,
                          uint32_t unit, uint32_t maximum) {
    const char *text = *value ? NULL : variable(name);
    uint64_t number = *value ? *value : usual;
    if (text && hr_parse_size(text, &number))
        return hr_set_error(-EINVAL, "%s: %s", name, hr_last_error());
    if (!number || number > maximum || number % unit)
        return hr_set_error(-EINVAL, "%s is %" PRIu64 ", not %s from %u to %u", text ? name : field,
                            number, unit > 1 ? "a multiple of 4 KiB" : "a number", unit, maximum);
    *value = (uint32_t)number;
    return 0;
}

static int resolve_switch(const char *field, const char *name, uint32_t *value) {
    static const char *const words[][2] = {
        [HR_AUTO] = {"auto", "auto"}, [HR_ON] = {"on", "1"}, [HR_OFF] = {"off", "0"}};
    const char *text = *value ? NULL : variable(name);
    if (!text)
        return *value <= HR_OFF
                   ? 0
                   : hr_set_error(-EINVAL, "%s is %u, not an hr_switch", field, *value);
    for (*value = HR_AUTO; *value <= HR_OFF; ++*value)
        if (!strcasecmp(text, words[*value][0]) || !strcasecmp(text, words[*value][1]))
            return 0;
    return hr_set_error(-EINVAL, "%s is '%s', not auto, on or off", name, text);
}

int hr_settings_resolve(const hr_context *context, const hr_transfer_options *given,
                        hr_transfer_options *settings) {
    *settings = (hr_transfer_options)HR_TRANSFER_OPTIONS_INIT;
    uint32_t threads = (uint32_t)hr_smaller(context->options.engine_threads, HR_MAX_WORKERS);
    if (hr_options_copy(settings, sizeof *settings, given, "hr_transfer_options") ||
        resolve_number("threads", "HEADRACE_TRANSFER_THREADS", &settings->threads, threads, 1,
                       HR_MAX_WORKERS) ||
        resolve_number("buffers", "HEADRACE_TRANSFER_BUFFERS", &settings->buffers, DEFAULT_BUFFERS,
                       1, MAX_BUFFERS) ||
        resolve_number("buffer_bytes", "HEADRACE_TRANSFER_BUFFER_BYTES", &settings->buffer_bytes,
                       DEFAULT_BUFFER_BYTES, HR_CHUNK_ALIGNMENT, HR_LARGEST_CHUNK) ||
        resolve_switch("cufile", "HEADRACE_CUFILE", &settings->cufile) ||
        resolve_switch("staged", "HEADRACE_TRANSFER_STAGED", &settings->staged))
        return -EINVAL;
    return 0;
}
