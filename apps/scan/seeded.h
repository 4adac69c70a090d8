/* Random floats that depend only on a seed and a position, on the host and in kernels. */
#ifndef APPS_SCAN_SEEDED_H
#define APPS_SCAN_SEEDED_H

#include "base/splitmix.h"

/* From 0 to below 1. */
HR_INLINE double seeded_fraction(uint64_t seed, uint64_t index) {
    return (double)(int64_t)(seeded_word(seed, index) >> 11) * 0x1p-53;
}

/* From -1 to below 1, with no rounding, so every device gets the same bits. */
HR_INLINE float seeded_float(uint64_t seed, uint64_t index) {
    return (float)((int32_t)(seeded_word(seed, index) >> 40) - (1 << 23)) * 0x1p-23F;
}

#endif
