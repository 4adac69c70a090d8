#include "rig.h"

int main(void) {
    int failed = run_move_tests() + run_repeat_tests() + run_caching_tests();
    return failed + run_sum_tests() != 0;
}
