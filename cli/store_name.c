#include "store_name.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool store_name_is_path(const char *name) {
    if (starts_with(name, "sim:") || starts_with(name, "stripe:"))
        return false;
    size_t scheme = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789+-");
    bool remote = starts_with(name, "vol:") || (scheme && starts_with(name + scheme, "://"));
    return !remote || access(name, F_OK) == 0;
}

/* Paths stand between colons and bars. Trying every such part needs no knowledge of the kinds of
 * store, and finds paths that hold those marks themselves. */
int store_name_each_path(const char *name, int (*visit)(const char *path, void *state),
                         void *state) {
    static const char marks[] = ":|";
    if (store_name_is_path(name))
        return visit(name, state);
    int status = 0;
    for (const char *start = name; !status && (start = strpbrk(start, marks));) {
        const char *end = ++start;
        do {
            char path[PATH_MAX];
            end += strcspn(end, marks);
            snprintf(path, sizeof path, "%.*s", (int)(end - start), start);
            status = visit(path, state);
        } while (!status && *end++);
    }
    return status;
}
