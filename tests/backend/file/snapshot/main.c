#include "rig.h"

int main(void) {
    int failed = run_history_tests() + run_refusal_tests() + run_outsider_tests();
    return failed + run_pending_tests() + run_crash_tests() != 0;
}
