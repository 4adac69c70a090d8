/* The tests of the NBD back end. An argument picks tests by name, with * and ?. */
#include "fixture.h"

int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    int failed = run_name_tests();
    failed += run_server_tests();
    failed += run_stall_tests();
    failed += run_reconnection_tests();
    failed += run_fence_tests();
    failed += run_tls_tests();
    return failed != 0;
}
