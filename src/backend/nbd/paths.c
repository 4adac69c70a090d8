#include "backend/nbd/paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/nbd/address.h"

/* Whether the `length` bytes of a NAME=VALUE give a relative path, which then is in `path`. */
static bool read_relative_path(const char *setting, size_t length, char path[PATH_MAX]) {
    static const char *const names[] = {"socket=", "tls-psk-file=", "tls-certificates="};
    for (size_t i = 0; i < sizeof names / sizeof *names; ++i) {
        size_t skipped = strlen(names[i]);
        if (strncmp(setting, names[i], skipped) == 0)
            return hr_nbd_decode(setting + skipped, length - skipped, path, PATH_MAX) == 0 &&
                   *path && *path != '/';
    }
    return false;
}

static void print_encoded(FILE *to, const char *path) {
    for (; *path; ++path)
        if ((unsigned char)*path <= ' ' || strchr("%&;", *path))
            fprintf(to, "%%%02X", (unsigned char)*path);
        else
            fputc(*path, to);
}

char *hr_nbd_move_paths(const char *uri, hr_nbd_path_mover *move, const char *base) {
    char *moved = NULL;
    size_t size = 0;
    FILE *to = open_memstream(&moved, &size);
    if (!to)
        return NULL;
    bool failed = false;
    size_t length = strcspn(uri, "?");
    fwrite(uri, 1, length, to);
    for (const char *at = uri + length; *at && !failed; at += length) {
        fputc(*at++, to);
        length = strcspn(at, "&;");
        char path[PATH_MAX];
        bool is_relative = read_relative_path(at, length, path);
        fwrite(at, 1, is_relative ? strcspn(at, "=") + 1 : length, to);
        char *other = is_relative ? move(base, path) : NULL;
        if (other)
            print_encoded(to, other);
        failed = is_relative && !other;
        free(other);
    }
    failed |= ferror(to) != 0;
    if (fclose(to) == 0 && !failed)
        return moved;
    free(moved);
    return NULL;
}
