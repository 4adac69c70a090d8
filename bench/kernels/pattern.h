/* Random-looking data that host and device compute from a position alone, so that checking it
 * needs no second copy. */
#ifndef BENCH_KERNELS_PATTERN_H
#define BENCH_KERNELS_PATTERN_H

#include <stdint.h>

#ifdef __CUDACC__
#define BENCH_INLINE static __device__ __forceinline__
#else
#define BENCH_INLINE static inline
#endif

enum {
    BLOCK_BYTES = 4096,
    BLOCK_WORDS = BLOCK_BYTES / 8,
    STREAM_SHIFT = 44
};

/* Word `index` of one of many unrelated streams. This is MurmurHash3's finalizer, a bijection. */
BENCH_INLINE uint64_t random_word(uint64_t stream, uint64_t index) {
    uint64_t word = (stream << STREAM_SHIFT) + index + 1;
    word = (word ^ word >> 33) * 0xFF51AFD7ED558CCDULL;
    word = (word ^ word >> 33) * 0xC4CEB9FE1A85EC53ULL;
    return word ^ word >> 33;
}

/* A file starts at generation 0. Each run that writes uses a new one, so a lost write shows. */
BENCH_INLINE uint64_t file_word(uint64_t index, uint32_t generation) {
    return random_word(generation, index);
}

#endif
