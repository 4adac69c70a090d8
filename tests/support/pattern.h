/* Random-looking data that host and device can both compute from a position alone. */
#ifndef TESTS_SUPPORT_PATTERN_H
#define TESTS_SUPPORT_PATTERN_H

#include <stdint.h>

#ifdef __CUDACC__
#define PATTERN_FUNCTION static inline __host__ __device__
#else
#define PATTERN_FUNCTION static inline
#endif

/* The SplitMix64 mixing function. */
PATTERN_FUNCTION uint64_t pattern_word(uint64_t index) {
    uint64_t x = (index + 1) * 0x9E3779B97F4A7C15ULL;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31);
}

PATTERN_FUNCTION uint8_t pattern_byte(uint64_t offset) {
    return (uint8_t)(pattern_word(offset / 8) >> (offset % 8 * 8));
}

#endif
