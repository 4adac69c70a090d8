/* test_transfer GROUP [PATTERN] runs a group, or those of its tests that match. Each group needs a
 * process of its own, since cuFile is loaded only once. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/groups.h"
#include "transfer/rig.h"

static const test_group groups[] = {
    {"moves", run_move_tests},
    {"coherence", run_coherence_tests},
    {"tickets", run_ticket_tests},
    {"faults", run_fault_tests},
    {"process", run_process_tests},
    {"cufile", run_cufile_tests},
    {"joining", run_joining_tests},
#ifdef WITH_CUDA
    {"cuda", run_cuda_tests},
#endif
    {NULL, NULL},
};

int main(int count, char **words) {
    /* A test's own kernel waits for a transfer, so the two must not share a hardware queue. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    if (count == 3 && strcmp(words[1], LEAVE_TRANSFERS_IN_FLIGHT) == 0)
        return leave_transfers_in_flight(words[2]);
    if (count > 1)
        return run_groups(groups, count, words);
    fprintf(stderr, "name a group of tests, such as %s\n", groups[0].name);
    return 1;
}
