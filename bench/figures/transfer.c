#include "figures/transfer.h"

#include <errno.h>

#include "baselines/uring.h"
#include "kernels/transfer.h"

enum {
    BLOCK_WARPS = 4,
    SWEEP_DIVISOR = 2 /* a sweep's runs are this much shorter */
};

/* More warps must be this much faster to be chosen: noise should not pick a crowded grid. */
static const double worthwhile_gain = 1.02;

static const struct shape shapes[] = {{32, 32},  {128, 32}, {512, 4},
                                      {512, 32}, {2048, 4}, {2048, 32}};

static size_t run_bytes(const struct transfer *transfer) {
    return (size_t)transfer->count * BLOCK_BYTES;
}

int transfer_allocate(struct transfer *transfer, bool on_disk) {
    struct trial *trial = transfer->blocks.trial;
    hr_context *context = transfer->blocks.context;
    TRY(trial_alloc(trial, context, HR_MEMORY_DEVICE, run_bytes(transfer), &transfer->buffer));
    TRY(trial_alloc(trial, context, HR_MEMORY_DEVICE, sizeof(uint32_t), &transfer->wrong_words));
    result_note(trial->result, "run", "%u different blocks of a file of %u MiB", transfer->count,
                (uint32_t)(transfer->blocks.file->bytes / MIB));
    return on_disk ? trial_host_alloc(trial, run_bytes(transfer), &transfer->host_buffer) : 0;
}

static int run_pattern_kernel(struct transfer *transfer, const hr_kernel *kernel) {
    hr_context *context = transfer->blocks.context;
    struct pattern_arguments arguments = {transfer->blocks.device_ids, transfer->buffer,
                                          transfer->wrong_words, transfer->count,
                                          transfer->generation};
    hr_grid grid = hr_grid_for(context, (uint64_t)transfer->count * BLOCK_WORDS);
    return run_kernel(context, kernel, grid, &arguments);
}

int transfer_fill(struct transfer *transfer) {
    TRY(blocks_draw(&transfer->blocks, transfer->count));
    return run_pattern_kernel(transfer, &bench_fill);
}

int transfer_check(struct transfer *transfer) {
    uint32_t wrong = 0;
    TRY(run_pattern_kernel(transfer, &bench_check));
    TRY(hr_memcpy(transfer->blocks.context, &wrong, transfer->wrong_words, sizeof(wrong), NULL));
    return wrong ? hr_set_error(-EBADMSG, "%u words arrived wrong", wrong) : 0;
}

struct side transfer_side(const struct transfer *transfer, const char *name,
                          int (*run)(void *, struct timer *), void *state) {
    return (struct side){.name = name,
                         .run = run,
                         .state = state,
                         .work = transfer->count * transfer->unit_of_block,
                         .unit = transfer->unit};
}

static int start_run(struct transfer *transfer) {
    if (!transfer->writes)
        return blocks_draw(&transfer->blocks, transfer->count);
    transfer->generation++;
    return transfer_fill(transfer);
}

static struct uring_loop loop_of(const struct uring_side *uring, bool writes) {
    const struct transfer *transfer = uring->transfer;
    return (struct uring_loop){transfer->blocks.file,
                               transfer->blocks.ids,
                               transfer->host_buffer,
                               transfer->count,
                               uring->threads,
                               uring->depth,
                               writes};
}

static int read_and_check(const struct uring_side *uring, struct timer *timer) {
    struct transfer *transfer = uring->transfer;
    struct uring_loop loop = loop_of(uring, false);
    TRY(uring_run(&loop, timer));
    TRY(hr_memcpy(transfer->blocks.context, transfer->buffer, transfer->host_buffer,
                  run_bytes(transfer), NULL));
    return transfer_check(transfer);
}

/* Goes to the disk itself, past Headrace and the page cache. */
static int read_back(struct transfer *transfer) {
    const struct uring_side reader = {transfer, .threads = 1, .depth = 256};
    return read_and_check(&reader, NULL);
}

static int run_uring(void *state, struct timer *timer) {
    const struct uring_side *uring = state;
    struct transfer *transfer = uring->transfer;
    TRY(start_run(transfer));
    if (!transfer->writes)
        return read_and_check(uring, timer);
    TRY(hr_memcpy(transfer->blocks.context, transfer->host_buffer, transfer->buffer,
                  run_bytes(transfer), NULL));
    struct uring_loop loop = loop_of(uring, true);
    TRY(uring_run(&loop, timer));
    return read_back(transfer);
}

struct side uring_side_of(struct uring_side *uring) {
    return transfer_side(uring->transfer, "io_uring", run_uring, uring);
}

static int run_device_call(void *state, struct timer *timer) {
    const struct kernel_side *side = state;
    struct transfer *transfer = side->transfer;
    struct blocks *blocks = &transfer->blocks;
    hr_stats before;
    TRY(start_run(transfer));
    TRY(start_cold(blocks->context, blocks->store, &before));
    struct transfer_arguments arguments = {hr_view_of(blocks->store), blocks->device_ids,
                                           transfer->buffer, transfer->count, side->shape.lanes};
    hr_grid grid = {side->shape.warps / BLOCK_WARPS, BLOCK_WARPS * blocks->lanes, NULL};
    timer_start(timer);
    TRY(run_kernel(blocks->context, side->kernel, grid, &arguments));
    if (transfer->writes)
        TRY(hr_store_flush(blocks->store, NULL));
    timer_stop(timer);
    if (transfer->writes)
        return read_back(transfer);
    TRY(expect_misses(blocks->context, &before, run_bytes(transfer)));
    return transfer_check(transfer);
}

struct side kernel_side_of(struct kernel_side *kernel) {
    return transfer_side(kernel->transfer, kernel->name, run_device_call, kernel);
}

static int sweep_point(struct transfer *transfer, struct side side, double *rate) {
    uint32_t count = transfer->count;
    transfer->count /= SWEEP_DIVISOR;
    side.work /= SWEEP_DIVISOR;
    int status = measure_once(&side, rate);
    transfer->count = count;
    return status;
}

static const char *const rate_column[] = {"rate", NULL};

static int tune_kernel(struct kernel_side *best, struct table *table) {
    struct trial *trial = best->transfer->blocks.trial;
    /* The CPU has no shapes to choose from: all its threads run, with one lane each. */
    const struct shape cpu_shape = {trial->session->processors * BLOCK_WARPS, 1};
    bool on_gpu = trial_on_gpu(trial);
    struct kernel_side candidate = *best;
    best->rate = 0;
    for (uint32_t i = 0; i < (on_gpu ? COUNT_OF(shapes) : 1); i++) {
        candidate.shape = on_gpu ? shapes[i] : cpu_shape;
        if (i == 0) /* the first launch loads the kernel */
            TRY(sweep_point(best->transfer, kernel_side_of(&candidate), &candidate.rate));
        TRY(sweep_point(best->transfer, kernel_side_of(&candidate), &candidate.rate));
        if (on_gpu)
            *result_row(trial->result, table, "%s, %u warps of %u requests", candidate.name,
                        candidate.shape.warps, candidate.shape.lanes) = candidate.rate;
        else
            *result_row(trial->result, table, "%s", candidate.name) = candidate.rate;
        if (candidate.rate > best->rate * worthwhile_gain)
            *best = candidate;
    }
    return 0;
}

int kernel_sides_tune(struct kernel_side *kernels, uint32_t count) {
    struct result *result = kernels->transfer->blocks.trial->result;
    struct table *table = result_table(result, "kernel sweep", rate_column);
    for (uint32_t i = 0; i < count; i++)
        TRY(tune_kernel(&kernels[i], table));
    return 0;
}

void kernel_side_note(const struct kernel_side *kernel) {
    struct trial *trial = kernel->transfer->blocks.trial;
    uint32_t processors = trial->session->processors, blocks = kernel->shape.warps / BLOCK_WARPS;
    if (trial_on_gpu(trial))
        result_note(trial->result, kernel->name, "%u warps of %u requests, on %u of %u SMs",
                    kernel->shape.warps, kernel->shape.lanes,
                    blocks < processors ? blocks : processors, processors);
    else
        result_note(trial->result, kernel->name, "%u CPU threads", processors);
}

static int try_uring(struct uring_side candidate, struct table *table, struct uring_side *best,
                     double *best_rate) {
    double rate = 0;
    TRY(sweep_point(candidate.transfer, uring_side_of(&candidate), &rate));
    *result_row(candidate.transfer->blocks.trial->result, table, "%u x depth %u", candidate.threads,
                candidate.depth) = rate;
    if (rate > *best_rate) {
        *best = candidate;
        *best_rate = rate;
    }
    return 0;
}

int uring_side_tune(struct uring_side *uring) {
    static const uint32_t depths[] = {32, 64, 128, 256, 1024, 4096};
    struct transfer *transfer = uring->transfer;
    struct result *result = transfer->blocks.trial->result;
    struct table *table = result_table(result, "io_uring sweep", rate_column);
    double best_rate = 0;
    for (uint32_t i = 0; i < COUNT_OF(depths); i++)
        TRY(try_uring((struct uring_side){transfer, 1, depths[i]}, table, uring, &best_rate));
    uint32_t depth = uring->depth;
    for (uint32_t threads = 2; threads <= URING_MAX_THREADS; threads *= 2)
        TRY(try_uring((struct uring_side){transfer, threads, depth}, table, uring, &best_rate));
    result_note(result, "io_uring", "%u x depth %u", uring->threads, uring->depth);
    return 0;
}
