#ifndef TESTS_API_LANES_STEPS_H
#define TESTS_API_LANES_STEPS_H

/* Returns the number of failures. */
int run_crowds_on_a_warp(void);

#endif
