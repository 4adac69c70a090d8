/* The hash that a graph file's checksums add up, for the host and for kernels. */
#ifndef APPS_GRAPH_FORMATS_CSR_HASH_H
#define APPS_GRAPH_FORMATS_CSR_HASH_H

#include <stdint.h>

#ifdef __CUDACC__
#define CSR_ANY_SIDE __host__ __device__
#else
#define CSR_ANY_SIDE
#endif

/* docs/graph-format.md fixes this function. Words are numbered from 1. Every step is a bijection,
 * so one changed word always changes a sum. */
static inline CSR_ANY_SIDE uint64_t csr_hash(uint64_t number, uint32_t word) {
    const uint64_t golden_ratio = 0x9E3779B97F4A7C15ULL;
    uint64_t hash = number * golden_ratio + word;
    hash = (hash ^ hash >> 32) * golden_ratio;
    return hash ^ hash >> 32;
}

#endif
