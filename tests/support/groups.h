/* Groups of tests, one for each file, which run in the order in which the files are linked. */
#ifndef TESTS_SUPPORT_GROUPS_H
#define TESTS_SUPPORT_GROUPS_H

typedef struct test_group {
    const char *name;
    int (*run)(void); /* returns how many failed */
    struct test_group *next;
} test_group;

/* Adds an array of cmocka's tests to the program. */
#define TEST_GROUP(name, tests)                                                                    \
    static int run_this_group(void) {                                                              \
        return cmocka_run_group_tests_name(name, tests, NULL, NULL);                               \
    }                                                                                              \
    TEST_GROUP_RUN_BY(name, run_this_group)

#define TEST_GROUP_RUN_BY(name, run)                                                               \
    static test_group this_group;                                                                  \
    __attribute__((constructor)) static void add_this_group(void) {                                \
        add_group(&this_group);                                                                    \
    }                                                                                              \
    static test_group this_group = {name, run, NULL}

void add_group(test_group *group);

/* PROGRAM [GROUP [PATTERN]] runs every group, or those whose name matches, or those of their tests
 * that match. Returns the exit status. It is the main() of a program that has none. */
int run_groups(int count, char **words);

#endif
