/* One program, so that nvcc compiles the kernels once. Its argument names a group of tests. */
#include "cache/share/rig.h"
#include "support/groups.h"

int main(int count, char **words) {
    static const test_group groups[] = {
        {"buffers", run_share_tests}, {"debug", run_debug_tests}, {NULL, NULL}};
    return run_groups(groups, count, words);
}
