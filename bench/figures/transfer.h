/* Random block transfers by a kernel and by the io_uring loop: what `read` and `write` share. */
#ifndef BENCH_FIGURES_TRANSFER_H
#define BENCH_FIGURES_TRANSFER_H

#include "figures/blocks.h"

struct transfer {
    struct blocks blocks;
    uint64_t *buffer;      /* in device memory */
    uint64_t *host_buffer; /* for O_DIRECT */
    uint32_t *wrong_words;
    uint32_t count; /* blocks in a run */
    uint32_t generation;
    bool writes;
    const char *unit;     /* of rates, */
    double unit_of_block; /* and how much of it one block a second is */
};

/* With `blocks` open and the fields from `count` on set, allocates the buffers. */
int transfer_allocate(struct transfer *transfer, bool on_disk);

/* Draws a run's blocks, and puts their bytes in the device buffer. */
int transfer_fill(struct transfer *transfer);

/* Fails unless the device buffer holds the bytes of the run's blocks. Clears it. */
int transfer_check(struct transfer *transfer);

struct side transfer_side(const struct transfer *transfer, const char *name,
                          int (*run)(void *, struct timer *), void *state);

/* One device call, on one grid. */
struct kernel_side {
    struct transfer *transfer;
    const char *name;
    const hr_kernel *kernel;
    struct shape {
        uint32_t warps;
        uint32_t lanes; /* of each warp that make requests */
    } shape;
    double rate; /* at that shape, in the sweep */
};

struct side kernel_side_of(struct kernel_side *kernel);

/* Gives each of the calls the shape at which it is fastest. */
int kernel_sides_tune(struct kernel_side *kernels, uint32_t count);

void kernel_side_note(const struct kernel_side *kernel);

struct uring_side {
    struct transfer *transfer;
    uint32_t threads;
    uint32_t depth;
};

struct side uring_side_of(struct uring_side *uring);

/* Finds the best depth, then the best number of threads. */
int uring_side_tune(struct uring_side *uring);

#endif
