#include <string.h>

#include "api/core/rig.h"

int main(int count, char **words) {
    if (count == 3 && strcmp(words[1], LEAVE_READS_IN_FLIGHT) == 0)
        return leave_reads_in_flight(words[2]);
    return run_groups(count, words);
}
