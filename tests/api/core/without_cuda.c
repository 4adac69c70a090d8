/* Takes the place of cuda.c in a build without CUDA, so that its absence shows as a skip. */
#include "api/core/rig.h"

static void the_library_beside_other_cuda_calls(void **state) {
    (void)state;
    skip_because("this build has no CUDA\n");
}

static const struct CMUnitTest tests[] = {cmocka_unit_test(the_library_beside_other_cuda_calls)};
TEST_GROUP("cuda", tests);
