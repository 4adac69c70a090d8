/* test_core [GROUP [PATTERN]] runs every group, or one, or those of its tests that match. */
#include <string.h>

#include "api/core/groups.h"
#include "support/groups.h"

static const test_group groups[] = {
    {"process", run_process_tests}, /* first, since it tests a process's first calls */
    {"reads", run_read_tests},       {"cache", run_cache_tests},
    {"errors", run_error_tests},     {"limits", run_limit_tests},
    {"refusals", run_refusal_tests}, {"timeouts", run_timeout_tests},
    {"cuda", run_cuda_tests},        {"pressure", run_pressure_tests},
    {"races", run_race_tests},       {NULL, NULL},
};

int main(int count, char **words) {
    if (count == 3 && strcmp(words[1], LEAVE_READS_IN_FLIGHT) == 0)
        return leave_reads_in_flight(words[2]);
    return run_groups(groups, count, words);
}
