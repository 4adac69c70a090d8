#include "backend/volume/names.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "backend/nbd/address.h"
#include "backend/nbd/paths.h"
#include "backend/volume/drives.h"
#include "base/store_kind.h"

enum {
    LONG_SECRET = 16 /* A value of this length is not part of another word by chance. */
};

static const char scheme_end[] = "://";

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* What is left of a name behind its simulated drives. */
static const char *innermost(const char *name) {
    for (const char *rest; hr_store_kind_of(name, &rest) == HR_KIND_SIMULATED; name = rest + 1)
        if (!(rest = strchr(rest, ':')))
            break;
    return name;
}

static bool is_path(const char *inner) {
    return hr_store_kind_of(inner, NULL) == HR_KIND_PATH;
}

static int folder_length(const char *full_path) {
    return (int)(strrchr(full_path, '/') + 1 - full_path);
}

/* The path may be a mistyped URI, with secrets in it. */
static int no_folder(const char *path, int cause) {
    char *shown = hr_name_shown(path);
    if (!shown)
        return hr_no_memory();
    hr_set_error(-cause, "cannot find the folder of '%s': %s", shown, strerror(cause));
    free(shown);
    return -cause;
}

/* Resolves the folder only: /dev/disk/by-id/NAME must stay as it is. */
static int in_real_folder(const char *path, char **full) {
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    char real[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    if (!realpath(folder, real))
        return no_folder(path, errno);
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

int hr_name_split_volume(const char *name, char **pool_path, const char **volume) {
    const char *hash = strrchr(name, '#');
    if (!hash || hash == name || !hash[1])
        return hr_set_error(-EINVAL,
                            "'vol:%s' is not of the form vol:POOL#NAME; for a file of that name, "
                            "put ./ before it",
                            name);
    *volume = hash + 1;
    *pool_path = strndup(name, (size_t)(hash - name));
    return *pool_path ? 0 : hr_no_memory();
}

int hr_name_check(const char *name) {
    size_t length = name ? strlen(name) : 0;
    if (!length)
        return hr_set_error(-EINVAL, "a member's name is empty");
    if (strpbrk(name, "\r\n") || strchr(" \t", name[0]) || strchr(" \t", name[length - 1]))
        return hr_set_error(-EINVAL,
                            "a member's name cannot hold a line break, or start or end in a space");
    hr_store_kind kind = hr_store_kind_of(innermost(name), NULL);
    if (kind == HR_KIND_VOLUME || kind == HR_KIND_STRIPED)
        return hr_set_error(-EINVAL, "a member cannot be a vol: or stripe: store");
    return 0;
}

/* What is left of a full path behind the pool file's folder, or all of it. */
static const char *from_pool_folder(const char *pool_path, const char *full) {
    int folder = folder_length(pool_path);
    return folder > 1 && strncmp(full, pool_path, (size_t)folder) == 0 ? full + folder : full;
}

static char *path_to_open(const char *pool_path, const char *kept) {
    char *full = NULL;
    int folder = *kept == '/' ? 0 : folder_length(pool_path);
    return asprintf(&full, "%.*s%s", folder, pool_path, kept) < 0 ? NULL : full;
}

/* A missing folder is left for the back end to report, as it does not quote the path. */
static char *parameter_to_keep(const char *pool_path, const char *path) {
    char *full = NULL;
    char here[PATH_MAX];
    in_real_folder(path, &full);
    if (!full &&
        asprintf(&full, "%s/%s", getcwd(here, sizeof here) ? here : "/proc/self/cwd", path) < 0)
        return NULL;
    hr_set_error(0, "%s", ""); /* It may have quoted a key that was given for a path. */
    const char *rest = from_pool_folder(pool_path, full);
    char *kept = strdup(*rest ? rest : ".");
    free(full);
    return kept;
}

/* Puts `inner`, which it frees and which may be NULL, behind the name's simulated drives. */
static char *with_innermost(const char *name, char *inner) {
    char *whole = NULL;
    if (!inner || asprintf(&whole, "%.*s%s", (int)(innermost(name) - name), name, inner) < 0) {
        whole = NULL;
        hr_no_memory();
    }
    free(inner);
    return whole;
}

int hr_name_to_keep(const char *pool_path, const char *name, char **kept) {
    int status = hr_name_check(name);
    if (status)
        return status;
    const char *inner = innermost(name);
    if (hr_name_is_remote(inner)) {
        *kept = with_innermost(name, hr_nbd_move_paths(inner, parameter_to_keep, pool_path));
        return *kept ? 0 : -ENOMEM;
    }
    char *full = NULL;
    if (is_path(inner) && (status = in_real_folder(inner, &full)))
        return status;
    const char *path = full ? from_pool_folder(pool_path, full) : inner;
    bool ambiguous = full && path != full && (!is_path(path) || strchr(" \t-", path[0]));
    int length = asprintf(kept, "%.*s%s%s", (int)(inner - name), name, ambiguous ? "./" : "", path);
    free(full);
    return length < 0 ? hr_no_memory() : 0;
}

char *hr_name_to_open(const char *pool_path, const char *kept) {
    const char *inner = innermost(kept);
    if (hr_name_is_remote(inner))
        return with_innermost(kept, hr_nbd_move_paths(inner, path_to_open, pool_path));
    return with_innermost(kept, is_path(inner) ? path_to_open(pool_path, inner) : strdup(inner));
}

bool hr_name_is_remote(const char *name) {
    return hr_store_kind_of(innermost(name), NULL) == HR_KIND_NBD;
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

/* The text has no room to grow, so a star stands in for a `with` that is longer than `what`. */
static void replace_all(char *text, const char *what, size_t length, const char *with) {
    with = strlen(with) > length ? "*" : with;
    for (char *at = text; length && (at = memmem(at, strlen(at), what, length));) {
        const char *rest = at + length;
        at = mempcpy(at, with, strlen(with));
        memmove(at, rest, strlen(rest) + 1);
    }
}

static bool is_in_word(char letter) {
    return isalnum((unsigned char)letter) || letter == '_' || letter == '-';
}

/* The next place from `at` on where `text` has the value, rather than another word that holds it.
 */
static char *find_value(const char *text, const char *at, const char *value, size_t length) {
    for (char *found; length && (found = memmem(at, strlen(at), value, length)); at = found + 1)
        if (length >= LONG_SECRET ||
            ((found == text || !is_in_word(found[-1])) && !is_in_word(found[length])))
            return found;
    return NULL;
}

static bool is_in_socket_path(const char *text, const char *at) {
    while (at > text && !strchr("?&;,'\" ", at[-1]))
        --at;
    return at > text && at[-1] == '?' && starts_with(at, "socket=");
}

/* What the shown name has too, such as the host, is no secret. */
static void hide_value(char *text, const char *shown, const char *value, size_t length) {
    if (find_value(shown, shown, value, length))
        return;
    for (char *at = text; (at = find_value(text, at, value, length)); ++at)
        if (!is_in_socket_path(text, at)) {
            *at = '*';
            memmove(at + 1, at + length, strlen(at + length) + 1);
        }
}

/* Times and switches are numbers and words that messages need. */
static bool may_be_secret(const char *setting) {
    static const char *const harmless[] = {
        "socket=",         "tls=", "tls-verify-peer=", "x-timeout-ms=", "x-reconnect-ms=",
        "x-write-through="};
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; ++i)
        if (starts_with(setting, harmless[i]))
            return false;
    return true;
}

void hr_name_hide(const char *name, const char *shown, char *text) {
    const char *authority = strstr(name, scheme_end);
    if (!authority)
        return;
    authority += strlen(scheme_end);
    replace_all(text, innermost(name), strlen(innermost(name)), innermost(shown));
    replace_all(text, authority, user_length(authority), "*");
    /* A library may quote one parameter's value by itself, as it was written or decoded. */
    for (const char *at = authority + strcspn(authority, "?"); *at;) {
        const char *setting = ++at;
        at += strcspn(at, "&;");
        const char *equals = memchr(setting, '=', (size_t)(at - setting));
        if (!equals || !may_be_secret(setting))
            continue;
        size_t length = (size_t)(at - equals - 1);
        char decoded[PATH_MAX];
        hide_value(text, shown, equals + 1, length);
        if (hr_nbd_decode(equals + 1, length, decoded, sizeof decoded) == 0)
            hide_value(text, shown, decoded, strlen(decoded));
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
