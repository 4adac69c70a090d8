/* Launches a rig's kernels, round after round. */
#ifndef TESTS_API_MIX_ROUNDS_H
#define TESTS_API_MIX_ROUNDS_H

#include "api/mix/rig.h"

/* The rounds end at whichever limit comes first. */
typedef struct mix_quota {
    uint64_t operations;
    uint64_t milliseconds;
    bool unlimited; /* The time only sets the length of a round. */
} mix_quota;

/* Fails the test at a wrong result or a hang. One thread at a time may call it. */
mix_results mix_run_rounds(mix_rig *rig, mix_quota quota);

uint64_t mix_milliseconds(void);

#endif
