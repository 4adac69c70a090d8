/* The demo's two kernels, and the computation that the host repeats to check them. */
#ifndef DEMO_KERNELS_H
#define DEMO_KERNELS_H

#include <headrace/kernel.h>

enum {
    ROW_BYTES = 4096,
    ROW_WORDS = ROW_BYTES / sizeof(uint64_t)
};

/* Some rows of a table. Each array is in device memory, and has `count` entries. */
struct batch {
    hr_view table;
    const uint64_t *offsets;
    uint64_t (*rows)[ROW_WORDS];
    hr_ticket *tickets;
    uint64_t *digests;
    uint32_t count;
    uint32_t row_bytes; /* less than ROW_BYTES only if the whole file is */
    uint32_t rounds;
};

/* Starts reading the rows, and leaves their tickets. */
extern const hr_kernel fetch_batch;

/* Waits on the tickets, then computes each row's digest. */
extern const hr_kernel digest_batch;

/* Stands for a model's work: FNV-1a by words, `rounds` times over. Every byte affects it. */
HR_INLINE uint64_t digest_row(const uint64_t *row, uint32_t rounds) {
    const uint64_t basis = 0xCBF29CE484222325ULL, prime = 0x100000001B3ULL;
    uint64_t digest = basis;
    for (uint32_t round = 0; round < rounds; round++)
        for (uint32_t i = 0; i < ROW_WORDS; i++)
            digest = (digest ^ row[i]) * prime;
    return digest;
}

#endif
