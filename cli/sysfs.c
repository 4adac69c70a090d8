#include "sysfs.h"

#include <dirent.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static sysfs_node resolve(const char *folder, const char *name) {
    sysfs_node node;
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (!realpath(path, node.path))
        *node.path = '\0';
    return node;
}

const char *sysfs_root(void) {
    const char *root = getenv("HEADRACE_SYSTEM_ROOT");
    return root ? root : "";
}

sysfs_node sysfs_find(const char *format, ...) {
    char name[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    return resolve(sysfs_root(), name);
}

sysfs_node sysfs_below(const sysfs_node *folder, const char *name) {
    return *folder->path ? resolve(folder->path, name) : *folder;
}

sysfs_node sysfs_first(const sysfs_node *folder, bool (*test)(const sysfs_node *entry)) {
    sysfs_node first = {""};
    struct dirent **entries = NULL;
    int count = scandir(folder->path, &entries, NULL, alphasort);
    for (int i = 0; i < count; ++i) {
        if (!*first.path && *entries[i]->d_name != '.') {
            first = sysfs_below(folder, entries[i]->d_name);
            if (test && !test(&first))
                *first.path = '\0';
        }
        free(entries[i]);
    }
    free((void *)entries);
    return first;
}

const char *sysfs_name(const sysfs_node *node) {
    const char *slash = strrchr(node->path, '/');
    return slash ? slash + 1 : "";
}

FILE *sysfs_open(const sysfs_node *folder, const char *name) {
    return fopen(sysfs_below(folder, name).path, "re");
}

sysfs_line sysfs_text(const sysfs_node *folder, const char *name) {
    sysfs_line line = {""};
    FILE *file = sysfs_open(folder, name);
    if (file && !fgets(line.text, sizeof line.text, file))
        *line.text = '\0';
    if (file)
        fclose(file);
    line.text[strcspn(line.text, "\n")] = '\0';
    return line;
}

int64_t sysfs_number(const sysfs_node *folder, const char *name) {
    sysfs_line line = sysfs_text(folder, name);
    char *end = NULL;
    long long number = strtoll(line.text, &end, 0);
    return end == line.text ? -1 : number;
}
