#include "cli/companion.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "headrace/headrace.h"
#include "tensorfile/files.h"

#define SELF "/proc/self/exe"

int companion_find(const char *name, char path[PATH_MAX]) {
    char folder[PATH_MAX];
    if (!realpath(SELF, folder))
        return file_error("follow", SELF);
    *strrchr(folder, '/') = 0;
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return hr_set_error(-ENAMETOOLONG, "the path of %s is too long", name);
    if (access(path, F_OK) && errno == ENOENT)
        return hr_set_error(-ENOENT, "%s is missing; install it beside the command", path);
    return 0;
}

int companion_bench(int argc, char **argv) {
    (void)argc;
    char path[PATH_MAX];
    if (!companion_find("headrace-bench", path)) {
        argv[0] = path;
        execv(path, argv);
        file_error("run", path);
    }
    fprintf(stderr, "headrace bench: %s\n", hr_last_error());
    return EXIT_FAILURE;
}
