#include "apps/graph/cases.h"
#include "support/device.h"

int main(void) {
    return run_graph_cases((uint32_t)test_scale(10, 13), (uint32_t)test_scale(9000, 2100000));
}
