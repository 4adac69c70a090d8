/* test_core [GROUP [PATTERN]] runs every group, or one, or those of its tests that match. */
#include <stdio.h>
#include <string.h>

#include "core/groups.h"
#include "core/rig.h"

static const struct {
    const char *name;
    int (*run)(void);
} groups[] = {{"reads", run_read_tests}, {"pressure", run_pressure_tests}};

int main(int count, char **words) {
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that a test which is killed has been named */
    if (count > 2)
        cmocka_set_test_filter(words[2]);
    int failed = 0;
    bool found = false;
    for (size_t i = 0; i < COUNT(groups); ++i) {
        if (count > 1 && strcmp(words[1], groups[i].name))
            continue;
        found = true;
        failed += groups[i].run();
    }
    if (!found)
        fprintf(stderr, "there is no group of tests named %s\n", words[1]);
    return failed || !found;
}
