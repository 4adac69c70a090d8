#include "support/groups.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "support/scratch.h"

int run_groups(const test_group *groups, int count, char **words) {
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that a test which is killed has been named */
    if (count > 2)
        cmocka_set_test_filter(words[2]);
    int failed = 0;
    bool found = false;
    for (; groups->name; ++groups) {
        if (count > 1 && strcmp(words[1], groups->name))
            continue;
        found = true;
        failed += groups->run();
    }
    if (!found)
        fprintf(stderr, "there is no group of tests named %s\n", words[1]);
    return failed || !found;
}
