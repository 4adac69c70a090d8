/* test_nvme [GROUP [PATTERN]] runs every group, or one, or those of its tests that match.
 * `stores` can run on real drives: see media.h. For test_nvme guest STEP ..., see guest.c. */
#include <stdio.h>
#include <string.h>

#include "queue/nvme/rig.h"

int main(int count, char **words) {
    static const struct {
        const char *name;
        int (*run)(void);
    } groups[] = {{"stores", run_store_tests},
                  {"controllers", run_controller_tests},
                  {"faults", run_fault_tests}};
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (count > 3 && strcmp(words[1], "guest") == 0)
        return run_guest_step(words + 2) != 0;
    if (count > 2)
        cmocka_set_test_filter(words[2]);
    int failed = 0;
    bool found = false;
    for (size_t i = 0; i < sizeof groups / sizeof *groups; ++i) {
        /* The other groups are about the test controller, whose set-up a real drive rules out. */
        if (i && media_real_names())
            break;
        bool wanted = count == 1 || strcmp(words[1], groups[i].name) == 0;
        found |= wanted;
        failed += wanted ? groups[i].run() : 0;
    }
    if (!found)
        fprintf(stderr, "there is no group of tests named %s\n", words[1]);
    return failed || !found;
}
