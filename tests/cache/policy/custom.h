/* The steps of writes/steps.h under a policy of the kernel's own. Hooks take no settings, so the
 * store's line size says which of two they are:
 *
 *   orderly  evicts the line that is furthest into the store, of those that have had no hit
 *   hostile  gives random answers, most of them out of range, and scribbles on the notes */
#ifndef TESTS_CACHE_POLICY_CUSTOM_H
#define TESTS_CACHE_POLICY_CUSTOM_H

#include "headrace/launch.h"

enum {
    HOSTILE_LINE = 256
};

extern const hr_kernel run_custom_steps;

#endif
