#include "support/groups.h"

#include <fnmatch.h>
#include <stdbool.h>
#include <stdio.h>

#include "support/scratch.h"

static test_group *groups;
static test_group **end = &groups;

void add_group(test_group *group) {
    *end = group;
    end = &group->next;
}

int run_groups(int count, char **words) {
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that a test which is killed has been named */
    if (count > 2)
        cmocka_set_test_filter(words[2]);
    int failed = 0;
    bool found = false;
    for (const test_group *group = groups; group; group = group->next) {
        if (count > 1 && fnmatch(words[1], group->name, 0))
            continue;
        found = true;
        failed += group->run();
    }
    if (!found)
        fprintf(stderr, "there is no group of tests named %s\n", count > 1 ? words[1] : "*");
    return failed || !found;
}
