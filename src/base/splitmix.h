/* Random numbers that depend only on a seed and a position, on the host and in kernels. */
#ifndef HEADRACE_BASE_SPLITMIX_H
#define HEADRACE_BASE_SPLITMIX_H

#include "headrace/lanes.h"

/* Returns word `index`, from 0, of the SplitMix64 sequence. Its words also serve as the seeds of
 * further sequences. */
HR_INLINE uint64_t seeded_word(uint64_t seed, uint64_t index) {
    uint64_t word = seed + (index + 1) * 0x9E3779B97F4A7C15ULL;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ULL;
    word = (word ^ word >> 27) * 0x94D049BB133111EBULL;
    return word ^ word >> 31;
}

#endif
