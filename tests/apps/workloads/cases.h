#ifndef TESTS_APPS_WORKLOADS_CASES_H
#define TESTS_APPS_WORKLOADS_CASES_H

#include "support/device.h"

void products_are_exact(void **state);
void clusters_match_a_plain_search(void **state);
void a_failed_read_reaches_no_sink(void **state);
void a_failed_sink_leaves_no_read_running(void **state);
void every_form_matches_the_reference(void **state);
void a_failed_lookup_is_not_scored(void **state);

#endif
