#include "apps/common/store_name.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/store_kind.h"
#include "headrace/pool.h"

bool store_name_is_path(const char *name) {
    return hr_store_kind_of(name, NULL) == HR_KIND_PATH;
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
    int status = store_name_each_path(name, visit, state);
    for (const char *at = name, *start; !status && *at; ++at) {
        if (hr_store_kind_of(at, &start) != HR_KIND_VOLUME)
            continue;
        for (const char *end = start; !status && (end = strchr(end, '#')); ++end) {
            char path[PATH_MAX];
            snprintf(path, sizeof path, "%.*s", (int)(end - start), start);
            status = each_member_path(path, visit, state);
        }
    }
    return status;
}
