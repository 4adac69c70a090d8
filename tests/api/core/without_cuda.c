/* Takes the place of cuda.c in a build without CUDA, so that its absence shows as a skip. */
#include "api/core/groups.h"
#include "api/core/rig.h"

static void the_library_beside_other_cuda_calls(void **state) {
    (void)state;
    skip_because("this build has no CUDA\n");
}

int run_cuda_tests(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_library_beside_other_cuda_calls)};
    return cmocka_run_group_tests_name("cuda", tests, NULL, NULL);
}
