#ifndef TESTS_LANES_STEPS_H
#define TESTS_LANES_STEPS_H

/* Gives the number of failures. */
int run_crowds_on_a_warp(void);

#endif
