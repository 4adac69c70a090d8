/* Kernels that read blocks and compute on them. The compute compares every word with the pattern,
 * then runs `rounds` rounds of arithmetic that start from the data. */
#ifndef BENCH_KERNELS_PIPELINE_H
#define BENCH_KERNELS_PIPELINE_H

#include <headrace/launch.h>

enum {
    STEPS_BLOCK_THREADS = 1024,
    STEP_BUFFERS = 3,
    STREAM_BLOCK_THREADS = 256,
    STREAM_BLOCKS_PER_PROCESSOR = 8
};

enum pipeline_mode {
    PIPELINE_NO_READS, /* the same compute, on whatever the buffers hold */
    PIPELINE_SYNCHRONOUS,
    PIPELINE_ASYNCHRONOUS
};

/* Zero before a launch. */
struct pipeline_counters {
    uint32_t claimed;
    uint32_t consumed; /* blocks */
    uint32_t wrong_words;
};

/* When the block's first thread passed each point of a step, in nanoseconds. */
struct step_times {
    uint64_t issued; /* it began to start the step's reads */
    uint64_t waiting;
    uint64_t landed;   /* all warps had seen them end, and went on to compute */
    uint64_t computed; /* all warps had finished */
};

struct pipeline_arguments {
    hr_view view;
    const uint32_t *ids;
    uint64_t *buffers; /* STEP_BUFFERS for each warp, of `warp_reads` blocks each */
    float *sums;       /* one for each thread */
    struct pipeline_counters *counters;
    uint32_t count;      /* of ids */
    uint32_t warp_reads; /* in one step, by as many lanes */
    uint32_t rounds;
    enum pipeline_mode mode;
    /* For bench_steps: a group for each buffer, and how far the asynchronous form reads ahead. */
    hr_group *groups[STEP_BUFFERS];
    uint32_t steps_ahead;
    struct step_times *times; /* for bench_steps_timed: one for each step */
};

/* One thread block goes through the ids in steps, with a barrier between reading and computing. */
extern const hr_kernel bench_steps;

/* The same, and it reads the clock. The other kernels carry none of that code. */
extern const hr_kernel bench_steps_timed;

/* Each warp claims one block after another and pipelines them by itself. Always asynchronous. */
extern const hr_kernel bench_stream;

#ifndef __CUDACC__
const void *bench_stream_address(void);
#endif

#endif
