/* A seeded random mix of every device call and every call on rows agrees with a plain byte array.
 * See run.h. */
#include "api/mix/run.h"

int main(void) {
    mix_target target = mix_test_device();
    return mix_run(&target) != 0;
}
