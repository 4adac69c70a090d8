#include "rig.h"

int main(void) {
    int failed = run_move_tests() + run_region_tests();
    return failed + run_sum_tests() != 0;
}
