/* The tests of the executors and the back ends. An argument picks tests by name, with * and ?. */
#include "rig.h"

int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    int failed = run_executor_tests();
    failed += run_contract_tests();
    failed += run_file_tests();
    failed += run_fault_tests();
    failed += run_sim_tests();
    failed += run_stripe_tests();
    return failed != 0;
}
