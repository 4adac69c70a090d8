/* The sweeps that take their strips from plain device memory. */
#include "apps/graph/strip.h"

#define DEFINE_PLAIN(name, algorithm)                                                              \
    HR_KERNEL(graph_##name##_plain, graph_arguments) {                                             \
        if (joins_sweep(&arguments, thread))                                                       \
            sweep_in_turn(&arguments, algorithm, false);                                           \
    }
GRAPH_SWEEPS(DEFINE_PLAIN)
