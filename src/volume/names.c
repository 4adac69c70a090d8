#include "volume/names.h"

#include <limits.h>
#include <stdio.h>

#include "volume/drives.h"

static const char scheme_end[] = "://";

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* What is left of a name behind its simulated drives. */
static const char *innermost(const char *name) {
    static const char simulated[] = "sim:";
    for (const char *colon; starts_with(name, simulated); name = colon + 1)
        if (!(colon = strchr(name + strlen(simulated), ':')))
            break;
    return name;
}

static bool is_path(const char *inner) {
    return !strstr(inner, scheme_end) && !starts_with(inner, "stripe:") &&
           !starts_with(inner, "sim:") && !starts_with(inner, "vol:");
}

static int folder_length(const char *full_path) {
    return (int)(strrchr(full_path, '/') + 1 - full_path);
}

/* Resolves the folder only: /dev/disk/by-id/NAME must stay as it is. */
static int in_real_folder(const char *path, char **full) {
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    char real[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    if (!realpath(folder, real))
        return hr_set_error(-errno, "cannot find the folder of '%s': %s", path, strerror(errno));
    if (asprintf(full, "%s%s%s", real, real[1] ? "/" : "", slash ? slash + 1 : path) >= 0)
        return 0;
    *full = NULL;
    return hr_no_memory();
}

int hr_name_in_full(const char *path, char **full) {
    if (!path || !*path)
        return hr_set_error(-EINVAL, "the pool file's name is empty");
    *full = realpath(path, NULL);
    return *full ? 0 : in_real_folder(path, full);
}

int hr_name_check(const char *name) {
    size_t length = name ? strlen(name) : 0;
    if (!length)
        return hr_set_error(-EINVAL, "a member's name is empty");
    if (strpbrk(name, "\r\n") || strchr(" \t", name[0]) || strchr(" \t", name[length - 1]))
        return hr_set_error(-EINVAL,
                            "a member's name cannot hold a line break, or start or end in a space");
    if (starts_with(innermost(name), "vol:") || starts_with(innermost(name), "stripe:"))
        return hr_set_error(-EINVAL, "a member cannot be a vol: or stripe: store");
    return 0;
}

int hr_name_to_keep(const char *pool_path, const char *name, char **kept) {
    int status = hr_name_check(name);
    if (status)
        return status;
    const char *inner = innermost(name);
    char *full = NULL;
    if (is_path(inner) && (status = in_real_folder(inner, &full)))
        return status;
    int folder = folder_length(pool_path);
    bool below = full && folder > 1 && strncmp(full, pool_path, (size_t)folder) == 0;
    const char *path = !full ? inner : below ? full + folder : full;
    bool ambiguous = below && (!is_path(path) || strchr(" \t-", path[0]));
    int length = asprintf(kept, "%.*s%s%s", (int)(inner - name), name, ambiguous ? "./" : "", path);
    free(full);
    return length < 0 ? hr_no_memory() : 0;
}

char *hr_name_to_open(const char *pool_path, const char *kept) {
    const char *inner = innermost(kept);
    int folder = is_path(inner) && *inner != '/' ? folder_length(pool_path) : 0;
    char *name = NULL;
    if (asprintf(&name, "%.*s%.*s%s", (int)(inner - kept), kept, folder, pool_path, inner) >= 0)
        return name;
    hr_no_memory();
    return NULL;
}

bool hr_name_is_file(const char *name) {
    struct stat status;
    return is_path(innermost(name)) && stat(innermost(name), &status) == 0 &&
           S_ISREG(status.st_mode);
}

/* The length of "user:password@" at the start of a URI's authority, or 0. */
static size_t user_length(const char *authority) {
    const char *at = memrchr(authority, '@', strcspn(authority, "/?"));
    return at ? (size_t)(at + 1 - authority) : 0;
}

char *hr_name_shown(const char *name) {
    char *shown = strdup(name);
    const char *from = strstr(name, scheme_end);
    if (!shown || !from)
        return shown;
    from += strlen(scheme_end);
    char *to = shown + (from - name);
    from += user_length(from);
    size_t length = strcspn(from, "?");
    to = mempcpy(to, from, length);
    for (from += length; *from; from += length) {
        length = strcspn(++from, "&;");
        if (starts_with(from, "socket=")) {
            *to++ = '?';
            to = mempcpy(to, from, length);
        }
    }
    *to = '\0';
    return shown;
}

/* `with` is no longer than the `length` bytes of `what`. */
static void replace_all(char *text, const char *what, size_t length, const char *with) {
    for (char *at = text; length && (at = memmem(at, strlen(at), what, length));) {
        const char *rest = at + length;
        at = mempcpy(at, with, strlen(with));
        memmove(at, rest, strlen(rest) + 1);
    }
}

void hr_name_hide(const char *name, const char *shown, char *text) {
    const char *authority = strstr(name, scheme_end);
    if (!authority)
        return;
    authority += strlen(scheme_end);
    replace_all(text, innermost(name), strlen(innermost(name)), innermost(shown));
    replace_all(text, authority, user_length(authority), "*");
    /* A library may quote one parameter's value by itself. */
    for (const char *at = authority + strcspn(authority, "?"); *at;) {
        size_t length = strcspn(++at, "&;");
        const char *equals = memchr(at, '=', length);
        if (equals && !starts_with(at, "socket=") && !starts_with(at, "tls="))
            replace_all(text, equals + 1, length - (size_t)(equals + 1 - at), "*");
        at += length;
    }
}

int hr_word_check(const char *what, const char *word) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    size_t length = word ? strlen(word) : 0;
    if (length && length < HR_POOL_NAME_BYTES && strspn(word, allowed) == length && *word != '-')
        return 0;
    return hr_set_error(-EINVAL,
                        "'%s' cannot name a %s: use 1 to %d letters, digits, '_', '.' or '-', "
                        "with no '-' first",
                        word ? word : "", what, HR_POOL_NAME_BYTES - 1);
}
