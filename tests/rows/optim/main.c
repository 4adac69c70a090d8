#include "rig.h"

int main(void) {
    int failed = run_step_tests() + run_rounding_tests();
    return failed + run_fault_tests() != 0;
}
