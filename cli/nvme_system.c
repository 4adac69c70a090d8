/* Reading and writing /sys, /proc and /dev. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

#include "headrace/headrace.h"
#include "nvme.h"
#include "sysfs.h"

__attribute__((format(printf, 2, 0))) static void build(char *path, const char *format,
                                                        va_list arguments) {
    snprintf(path, PATH_MAX, "%s", sysfs_root());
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

char *system_path(char *path, const char *format, ...) {
    BUILD(path, format);
    return path;
}

char *system_line(char *text, const char *format, ...) {
    char path[PATH_MAX];
    BUILD(path, format);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(text, NVME_NAME_BYTES, file))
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

char *system_link(char *text, const char *format, ...) {
    char path[PATH_MAX];
    char target[PATH_MAX];
    BUILD(path, format);
    ssize_t length = readlink(path, target, sizeof target - 1);
    target[length > 0 ? length : 0] = '\0';
    snprintf(text, NVME_NAME_BYTES, "%.*s", NVME_NAME_BYTES - 1, last_part(target));
    return text;
}

glob_t system_glob(const char *format, ...) {
    char pattern[PATH_MAX];
    BUILD(pattern, format);
    glob_t found = {0};
    if (glob(pattern, 0, NULL, &found)) {
        globfree(&found);
        found = (glob_t){0};
    }
    return found;
}

int system_write(const char *text, const char *format, ...) {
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
