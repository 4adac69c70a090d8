/* Writes, completion, tiers and faults. */
#include "cache/writes/records.h"
#include "cache/writes/suites.h"

static int run_crowds(void) {
    return run_record_tests(&run_steps, 0);
}
TEST_GROUP_RUN_BY("records", run_crowds);

int main(int count, char **arguments) {
    if (count > 2 && strcmp(arguments[1], DOOMED_WRITER) == 0)
        return be_doomed_writer(arguments[2]);
    return run_groups(count, arguments);
}
