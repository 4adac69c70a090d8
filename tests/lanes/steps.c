/* The kernel of tests/writes, with the lanes of port.h. */
#define HR_LANES_HEADER "lanes/port.h"
#include "writes/perform.h"

HR_KERNEL(steps_in_lanes, step_arguments) {
    perform_all(arguments, thread);
}
