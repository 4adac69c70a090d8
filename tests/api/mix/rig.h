/* One configuration's context, stores and arrays. */
#ifndef TESTS_API_MIX_RIG_H
#define TESTS_API_MIX_RIG_H

#include "api/mix/callers.h"
#include "api/mix/run.h"
#include "support/rig.h"

typedef struct mix_rig {
    const mix_configuration *configuration;
    uint64_t seed; /* as given, before the configuration's number is mixed in */
    hr_context *context;
    mix_shape shape;
    mix_arguments arguments;
    mix_files work_files;
    mix_files table_files;
    hr_store *work;
    mix_caller callers[MIX_CALLERS];
} mix_rig;

void mix_rig_create(mix_rig *rig, const mix_target *target, const mix_configuration *configuration,
                    uint64_t seed);

/* Closes the stores, and fails the test unless their files then equal the arrays. */
void mix_rig_compare(mix_rig *rig);

/* Frees what there is, even after a failure, and gives hr_destroy()'s status. */
int mix_rig_destroy(mix_rig *rig);

#endif
