/* test_nvme [GROUP [PATTERN]] runs every group, or one, or those of its tests that match.
 * `stores` can run on real drives: see media.h. For test_nvme guest STEP ..., see guest.c. */
#include <stdio.h>
#include <string.h>

#include "queue/nvme/rig.h"

int main(int count, char **words) {
    if (count > 3 && strcmp(words[1], "guest") == 0) {
        setvbuf(stdout, NULL, _IOLBF, 0);
        return run_guest_step(words + 2) != 0;
    }
    /* The other groups are about the test controller, whose set-up a real drive rules out. */
    if (!media_real_names() || (count > 1 && strcmp(words[1], "stores") == 0))
        return run_groups(count, words);
    if (count == 1)
        return run_groups(2, (char *[]){words[0], "stores"});
    fprintf(stderr, "only the group named stores runs on real drives\n");
    return 1;
}
