#include "store_name.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "headrace/pool.h"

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
int store_name_each_path(const char *name, store_name_visitor *visit, void *state) {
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

typedef struct member_visit {
    char folder[PATH_MAX]; /* the pool file's, where relative paths start */
    store_name_visitor *visit;
    void *state;
} member_visit;

static int visit_member(const char *path, void *state) {
    const member_visit *outer = state;
    char full[2 * PATH_MAX];
    snprintf(full, sizeof full, "%s/%s", outer->folder, path);
    return outer->visit(*path == '/' ? path : full, outer->state);
}

/* A pool that does not open is left for the store's own opening to report. */
static int each_member_path(const char *pool_path, store_name_visitor *visit, void *state) {
    hr_pool *pool = NULL;
    hr_member_status member;
    member_visit members = {.visit = visit, .state = state};
    int status = visit(pool_path, state);
    if (status || !realpath(pool_path, members.folder) ||
        hr_pool_open(pool_path, HR_READ, NULL, &pool))
        return status;
    *strrchr(members.folder, '/') = 0;
    for (uint32_t i = 0; !status && !hr_pool_get_member(pool, i, &member, sizeof member); ++i)
        status = store_name_each_path(member.name, visit_member, &members);
    hr_pool_close(pool);
    return status;
}

int store_name_each_file(const char *name, store_name_visitor *visit, void *state) {
    static const char prefix[] = "vol:";
    int status = store_name_each_path(name, visit, state);
    for (const char *start = name; !status && (start = strstr(start, prefix));) {
        start += strlen(prefix);
        for (const char *end = start; !status && (end = strchr(end, '#')); ++end) {
            char path[PATH_MAX];
            snprintf(path, sizeof path, "%.*s", (int)(end - start), start);
            status = each_member_path(path, visit, state);
        }
    }
    return status;
}
