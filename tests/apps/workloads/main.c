/* The pipelines of k-means, the matrix-vector product and DLRM, on generated data. */
#include "cases.h"

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_exact),
        cmocka_unit_test(clusters_match_a_plain_search),
        cmocka_unit_test(a_failed_read_reaches_no_sink),
        cmocka_unit_test(a_failed_sink_leaves_no_read_running),
        cmocka_unit_test(every_form_matches_the_reference),
        cmocka_unit_test(a_failed_lookup_is_not_scored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
