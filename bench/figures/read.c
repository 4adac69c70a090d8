/* The `read` family: one kernel side, against the baseline that suits each path. */
#include <string.h>

#include "baselines/pread.h"
#include "baselines/uring.h"
#include "figures/figures.h"
#include "figures/transfer.h"
#include "harness/gpu.h"
#include "kernels/transfer.h"

enum {
    PREAD_RING_BLOCKS = 256
};

static const uint32_t disk_reads[SCALE_COUNT] = {32768, 8192, 256};

static int compare_reads(struct transfer *transfer, struct side baseline) {
    struct trial *trial = transfer->blocks.trial;
    struct kernel_side calls[] = {
        {transfer, "hr_read", .kernel = &bench_read},
        {transfer, "hr_read_async", .kernel = &bench_read_async},
        {transfer, "hr_read_uncached", .kernel = &bench_read_uncached},
    };
    TRY(kernel_sides_tune(calls, COUNT_OF(calls)));
    struct kernel_side *cached = &calls[calls[1].rate > calls[0].rate], *uncached = &calls[2];
    kernel_side_note(cached);
    kernel_side_note(uncached);

    double warm_up = 0;
    TRY(measure_once(&baseline, &warm_up));
    struct side sides[] = {baseline, kernel_side_of(cached), kernel_side_of(uncached)};
    TRY(measure_sides(trial, NULL, sides, COUNT_OF(sides)));
    struct result *result = trial->result;
    result->value =
        result_ratio(result, NULL, "cached / baseline", sides[1].series, sides[0].series);
    result_ratio(result, NULL, "uncached / baseline", sides[2].series, sides[0].series);
    return 0;
}

int measure_read_disk(struct trial *trial) {
    struct transfer transfer = {
        .count = disk_reads[trial->session->scale], .unit = "k reads/s", .unit_of_block = 1e-3};
    TRY(uring_need(trial));
    TRY(blocks_open_data(trial, HR_READ | HR_DIRECT, &transfer.blocks));
    TRY(transfer_allocate(&transfer, true));
    struct uring_side uring = {.transfer = &transfer};
    TRY(uring_side_tune(&uring));
    return compare_reads(&transfer, uring_side_of(&uring));
}

/* A run on a file in memory reads all of it. */
static int open_in_memory(struct trial *trial, unsigned flags, struct transfer *transfer) {
    TRY(blocks_open_data(trial, HR_READ | flags, &transfer->blocks));
    transfer->count = transfer->blocks.total;
    return transfer_allocate(transfer, false);
}

struct pinned_side {
    struct transfer *transfer;
    uint64_t *memory;
};

static int run_pread(void *state, struct timer *timer) {
    const struct pinned_side *side = state;
    struct blocks *blocks = &side->transfer->blocks;
    struct pread_loop loop = {.file = blocks->file,
                              .ids = blocks->ids,
                              .count = side->transfer->count,
                              .threads = blocks->trial->session->engine_threads,
                              .ring_blocks = PREAD_RING_BLOCKS,
                              .rings = side->memory};
    TRY(blocks_draw(blocks, loop.count));
    return pread_run(&loop, timer);
}

int measure_read_pagecache(struct trial *trial) {
    struct transfer transfer = {.unit = "M reads/s", .unit_of_block = 1e-6};
    TRY(open_in_memory(trial, HR_BUFFERED, &transfer));
    uint32_t threads = trial->session->engine_threads;
    struct pinned_side rings = {.transfer = &transfer};
    TRY(trial_alloc(trial, transfer.blocks.context, HR_MEMORY_PINNED,
                    (size_t)threads * PREAD_RING_BLOCKS * BLOCK_BYTES, &rings.memory));
    result_note(trial->result, "pread", "%u threads, each into %d KiB of pinned memory", threads,
                PREAD_RING_BLOCKS * BLOCK_BYTES / 1024);
    return compare_reads(&transfer, transfer_side(&transfer, "pread", run_pread, &rings));
}

static int run_copy(void *state, struct timer *timer) {
    const struct pinned_side *side = state;
    struct transfer *transfer = side->transfer;
    struct trial *trial = transfer->blocks.trial;
    size_t bytes = (size_t)transfer->count * BLOCK_BYTES;
    TRY(transfer_fill(transfer));
    TRY(hr_memcpy(transfer->blocks.context, side->memory, transfer->buffer, bytes, NULL));
    TRY(transfer_check(transfer)); /* which clears the destination */
    timer_start(timer);
    if (trial_on_gpu(trial))
        TRY(gpu_upload(trial->session->options.device, transfer->buffer, side->memory, bytes));
    else
        memcpy(transfer->buffer, side->memory, bytes);
    timer_stop(timer);
    return transfer_check(transfer);
}

int measure_read_resident(struct trial *trial) {
    struct transfer transfer = {.unit = "GB/s", .unit_of_block = BLOCK_BYTES * 1e-9};
    TRY(open_in_memory(trial, HR_RESIDENT, &transfer));
    struct pinned_side source = {.transfer = &transfer};
    TRY(trial_alloc(trial, transfer.blocks.context, HR_MEMORY_PINNED,
                    (size_t)transfer.count * BLOCK_BYTES, &source.memory));
    const char *name = trial_on_gpu(trial) ? "cudaMemcpy" : "memcpy";
    return compare_reads(&transfer, transfer_side(&transfer, name, run_copy, &source));
}
