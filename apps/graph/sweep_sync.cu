/* The sweeps that take one strip at a time from the cache. */
#include "apps/graph/strip.h"

#define DEFINE_SYNC(name, algorithm)                                                               \
    HR_KERNEL(graph_##name##_sync, graph_arguments) {                                              \
        if (joins_sweep(&arguments, thread))                                                       \
            sweep_in_turn(&arguments, algorithm, true);                                            \
    }
GRAPH_SWEEPS(DEFINE_SYNC)
