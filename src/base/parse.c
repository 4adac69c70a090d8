/* Sizes and device names, as users type them. Nothing here depends on the locale. */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "headrace/headrace.h"

enum {
    MAX_DECIMALS = 9
};

/* Reads decimal digits. Returns how many, or -1 if their value does not fit. */
static int read_digits(const char **text, uint64_t *value) {
    int count = 0;
    for (*value = 0; **text >= '0' && **text <= '9'; ++*text, ++count)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, (uint64_t)(**text - '0'), value))
            return -1;
    return count;
}

/* Returns the bytes in a unit, or 0 if there is no such unit. */
static uint64_t unit_bytes(const char *unit) {
    static const char prefixes[] = "KMGTP";
    if (!*unit || strcasecmp(unit, "B") == 0)
        return 1;
    uint64_t binary = 1;
    uint64_t decimal = 1;
    for (const char *prefix = prefixes; *prefix; ++prefix) {
        binary *= 1024;
        decimal *= 1000;
        if (strncasecmp(unit, prefix, 1) != 0)
            continue;
        if (!unit[1] || strcasecmp(unit + 1, "iB") == 0)
            return binary;
        return strcasecmp(unit + 1, "B") == 0 ? decimal : 0;
    }
    return 0;
}

int hr_parse_size(const char *text, uint64_t *bytes) {
    if (!text || !bytes)
        return hr_set_error(-EINVAL, "hr_parse_size: an argument is NULL");
    const char *rest = text;
    uint64_t whole = 0;
    uint64_t fraction = 0;
    int digits = read_digits(&rest, &whole);
    int decimals = 0;
    if (digits < 0)
        return hr_set_error(-ERANGE, "the size '%s' is too large", text);
    if (*rest == '.') {
        ++rest;
        decimals = read_digits(&rest, &fraction);
    }
    uint64_t unit = unit_bytes(rest + (*rest == ' '));
    if (!digits || decimals < 0 || decimals > MAX_DECIMALS || !unit || (unit == 1 && fraction))
        return hr_set_error(-EINVAL, "'%s' is not a size, such as 4096, 64KiB or 1.5GiB", text);

    uint64_t scale = 1;
    while (decimals--)
        scale *= 10;
    uint64_t part = unit / scale * fraction + unit % scale * fraction / scale;
    if (__builtin_mul_overflow(whole, unit, &whole) || __builtin_add_overflow(whole, part, &whole))
        return hr_set_error(-ERANGE, "the size '%s' is too large", text);
    *bytes = whole;
    return 0;
}

int hr_parse_device(const char *text, int *device) {
    static const char numbered[] = "cuda:";
    if (!text || !device)
        return hr_set_error(-EINVAL, "hr_parse_device: an argument is NULL");
    if (strcmp(text, "auto") == 0) {
        *device = HR_DEVICE_AUTO;
        return 0;
    }
    if (strcmp(text, "cpu") == 0) {
        *device = HR_DEVICE_CPU;
        return 0;
    }
    uint64_t number = 0;
    bool valid = strcmp(text, "cuda") == 0;
    if (strncmp(text, numbered, sizeof numbered - 1) == 0) {
        const char *rest = text + sizeof numbered - 1;
        valid = read_digits(&rest, &number) > 0 && !*rest && number <= INT_MAX;
    }
    if (!valid)
        return hr_set_error(-EINVAL, "'%s' is not a device: use cpu, cuda:N or auto", text);
    *device = (int)number;
    return 0;
}
