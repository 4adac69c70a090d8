/* test_nvme [GROUP [PATTERN]] runs every group, or one, or those of its tests that match.
 * `stores` can run on real drives: see media.h. For test_nvme guest STEP ..., see guest.c. */
#include <stdio.h>
#include <string.h>

#include "queue/nvme/rig.h"
#include "support/groups.h"

int main(int count, char **words) {
    test_group groups[] = {{"stores", run_store_tests},
                           {"controllers", run_controller_tests},
                           {"faults", run_fault_tests},
                           {NULL, NULL}};
    if (count > 3 && strcmp(words[1], "guest") == 0) {
        setvbuf(stdout, NULL, _IOLBF, 0);
        return run_guest_step(words + 2) != 0;
    }
    /* The other groups are about the test controller, whose set-up a real drive rules out. */
    if (media_real_names())
        groups[1].name = NULL;
    return run_groups(groups, count, words);
}
