/* test_core [GROUP [PATTERN]] runs every group, or one, or those of its tests that match. */
#include <stdio.h>
#include <string.h>

#include "api/core/groups.h"
#include "api/core/rig.h"

static const struct {
    const char *name;
    int (*run)(void);
} groups[] = {
    {"process", run_process_tests}, /* first, since it tests a process's first calls */
    {"reads", run_read_tests},       {"cache", run_cache_tests},
    {"errors", run_error_tests},     {"limits", run_limit_tests},
    {"refusals", run_refusal_tests}, {"timeouts", run_timeout_tests},
    {"cuda", run_cuda_tests},        {"pressure", run_pressure_tests},
    {"races", run_race_tests},
};

int main(int count, char **words) {
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that a test which is killed has been named */
    if (count == 3 && strcmp(words[1], LEAVE_READS_IN_FLIGHT) == 0)
        return leave_reads_in_flight(words[2]);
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
