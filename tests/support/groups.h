/* The main() of a program that holds several groups of tests. */
#ifndef TESTS_SUPPORT_GROUPS_H
#define TESTS_SUPPORT_GROUPS_H

typedef struct test_group {
    const char *name;
    int (*run)(void); /* returns how many failed */
} test_group;

/* PROGRAM [GROUP [PATTERN]] runs every group, or one, or those of its tests that match. `groups`
 * ends with an empty one. Returns the exit status. */
int run_groups(const test_group *groups, int count, char **words);

#endif
