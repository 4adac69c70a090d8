#include "harness/compiled.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/trial.h"

/* Reads the number before `words`, where they first stand between `from` and `end`. */
static bool number_before(const char *from, const char *end, const char *words, uint32_t *number) {
    const char *found = memmem(from, (size_t)(end - from), words, strlen(words));
    const char *digits = found;
    while (digits && digits > from && isdigit((unsigned char)digits[-1]))
        digits--;
    if (digits == found)
        return false;
    *number = (uint32_t)strtoul(digits, NULL, 10);
    return true;
}

/* A line of readelf is " .nv.constantN[.KERNEL] TYPE ADDRESS OFFSET SIZE ...". */
static bool add_banks(const char *text, const char *entry, uint32_t *bytes) {
    bool has_own = false;
    for (const char *at = text; (at = strstr(at, " .nv.constant")); at++) {
        char bank[TEXT_BYTES], size[NAME_BYTES];
        if (sscanf(at, " .nv.%511s %*s %*s %*s %63s", bank, size) != 2)
            return false;
        const char *dot = strchr(bank, '.');
        bool is_own = dot && !strcmp(dot + 1, entry);
        if (is_own || !dot)
            *bytes += (uint32_t)strtoul(size, NULL, 16);
        has_own |= is_own;
    }
    return has_own;
}

int compiled_find(const char *text, const char *name, struct compiled_kernel *kernel) {
    char entry[NAME_BYTES], heading[TEXT_BYTES];
    snprintf(entry, sizeof(entry), "%s_entry", name);
    *kernel = (struct compiled_kernel){0};

    /* The functions that a kernel calls have properties too, but no line of their own use. */
    snprintf(heading, sizeof(heading), "Function properties for %s\n", entry);
    const char *own = strstr(text, heading);
    const char *end = own ? strstr(own + 1, "Compiling entry function") : NULL;
    if (own && !end)
        end = own + strlen(own);
    uint32_t stores = 0, loads = 0;
    if (!own || !number_before(own, end, " bytes stack frame", &kernel->stack_bytes) ||
        !number_before(own, end, " bytes spill stores", &stores) ||
        !number_before(own, end, " bytes spill loads", &loads) ||
        !number_before(own, end, " registers", &kernel->registers) ||
        !add_banks(text, entry, &kernel->constant_bytes))
        return hr_set_error(-ENOENT, "the compiler's report lacks the numbers of %s", entry);
    number_before(own, end, " bytes cumulative stack size", &kernel->stack_bytes);
    kernel->spill_bytes = stores + loads;
    return 0;
}
