#include "cli/admin/sysfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"
#include "headrace/headrace.h"

__attribute__((format(printf, 2, 0))) static void build(char *path, const char *format,
                                                        va_list arguments) {
    snprintf(path, PATH_MAX, "%s", hr_system_root());
    size_t used = strlen(path);
    vsnprintf(path + used, PATH_MAX - used, format, arguments);
}

#define BUILD(path, format)                                                                        \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        build(path, format, arguments);                                                            \
        va_end(arguments);                                                                         \
    } while (0)

const char *last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *sysfs_path(char *path, const char *format, ...) {
    BUILD(path, format);
    return path;
}

/* Closes the file, which may be NULL. */
static char *first_line(FILE *file, char *text, int size) {
    if (!file || !fgets(text, size, file))
        *text = '\0';
    if (file)
        fclose(file);
    size_t length = strlen(text);
    while (length && strchr(" \n", text[length - 1]))
        text[--length] = '\0';
    /* A drive chooses its own model name, and this may go to a terminal. */
    for (char *letter = text; *letter; ++letter)
        *letter = (char)(*letter >= ' ' && *letter <= '~' ? *letter : '?');
    return text;
}

char *sysfs_read(char *text, const char *format, ...) {
    char path[PATH_MAX];
    BUILD(path, format);
    return first_line(fopen(path, "re"), text, SYSFS_NAME_BYTES);
}

char *sysfs_link(char *text, const char *format, ...) {
    char path[PATH_MAX];
    char target[PATH_MAX];
    BUILD(path, format);
    ssize_t length = readlink(path, target, sizeof target - 1);
    target[length > 0 ? length : 0] = '\0';
    snprintf(text, SYSFS_NAME_BYTES, "%.*s", SYSFS_NAME_BYTES - 1, last_part(target));
    return text;
}

glob_t sysfs_glob(const char *format, ...) {
    char pattern[PATH_MAX];
    BUILD(pattern, format);
    glob_t found = {0};
    if (glob(pattern, 0, NULL, &found)) {
        globfree(&found);
        found = (glob_t){0};
    }
    return found;
}

int sysfs_write(const char *text, const char *format, ...) {
    char path[PATH_MAX];
    BUILD(path, format);
    int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    int error = descriptor < 0 || write(descriptor, text, strlen(text)) < 0 ? errno : 0;
    if (descriptor >= 0)
        close(descriptor);
    return error ? hr_set_error(-error, "cannot write %s: %s%s", path, strerror(error),
                                error == EACCES ? "; that takes root" : "")
                 : 0;
}

static sysfs_node resolve(const char *path) {
    sysfs_node node;
    if (!realpath(path, node.path))
        *node.path = '\0';
    return node;
}

sysfs_node sysfs_find(const char *format, ...) {
    char path[PATH_MAX];
    BUILD(path, format);
    return resolve(path);
}

sysfs_node sysfs_below(const sysfs_node *folder, const char *name) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder->path, name);
    return *folder->path ? resolve(path) : *folder;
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
    return last_part(node->path);
}

FILE *sysfs_open(const sysfs_node *folder, const char *name) {
    return fopen(sysfs_below(folder, name).path, "re");
}

sysfs_line sysfs_text(const sysfs_node *folder, const char *name) {
    sysfs_line line;
    first_line(sysfs_open(folder, name), line.text, sizeof line.text);
    return line;
}

int64_t sysfs_number(const sysfs_node *folder, const char *name) {
    sysfs_line line = sysfs_text(folder, name);
    char *end = NULL;
    long long number = strtoll(line.text, &end, 0);
    return end == line.text ? -1 : number;
}
