/* One program, so that nvcc compiles the kernels once. Its argument names a group of tests. */
#include <string.h>

#include "cache/share/rig.h"

int main(int count, char **arguments) {
    const char *only = count > 1 ? arguments[1] : "";
    int failed = strcmp(only, "debug") != 0 ? run_share_tests() : 0;
    return failed + (strcmp(only, "buffers") != 0 ? run_debug_tests() : 0);
}
