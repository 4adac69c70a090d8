/* Reads a list of ids, as text or as an array. */
#ifndef TESTS_FUZZ_IDS_H
#define TESTS_FUZZ_IDS_H

#include "input.h"

/* Checks that a list which is accepted fills its shape, and names only rows that exist. */
void check_ids(input content, bool regular);

#endif
