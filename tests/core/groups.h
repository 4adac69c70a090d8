/* Each runs one file's tests, and gives how many failed. */
#ifndef TESTS_CORE_GROUPS_H
#define TESTS_CORE_GROUPS_H

int run_read_tests(void);
int run_pressure_tests(void);

#endif
