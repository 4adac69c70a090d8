#include "kernels/pipeline.h"

#include "kernels/lanes.h"

enum {
    ROUND_OPERATIONS = 16
};

struct progress {
    float sum;
    uint32_t consumed;
    uint32_t wrong_words;
};

BENCH_INLINE uint64_t *buffer_of(const struct pipeline_arguments *arguments, struct warp warp,
                                 uint32_t step) {
    uint64_t buffer = warp.index * 2 + step % 2;
    return arguments->buffers + buffer * arguments->warp_reads * BLOCK_WORDS;
}

/* The warp starts reading the blocks from ids[first] on. Lanes without a block pass 0 bytes. */
BENCH_INLINE hr_ticket issue(const struct pipeline_arguments *arguments, struct warp warp,
                             uint32_t first, uint64_t *buffer) {
    hr_ticket none = {0};
    if (arguments->mode == PIPELINE_NO_READS || first >= arguments->count)
        return none;
    bool reads = warp.lane < arguments->warp_reads;
    uint64_t place = reads ? warp.lane : 0;
    uint64_t offset = (uint64_t)arguments->ids[first + place] * BLOCK_BYTES;
    return hr_read_async(arguments->view, offset, reads ? BLOCK_BYTES : 0,
                         buffer + place * BLOCK_WORDS);
}

BENCH_INLINE void compute(const struct pipeline_arguments *arguments, struct warp warp,
                          uint32_t first, const uint64_t *buffer, struct progress *progress) {
    if (first >= arguments->count)
        return;
    uint32_t digest = 0;
    for (uint32_t read = 0; read < arguments->warp_reads; read++, buffer += BLOCK_WORDS) {
        uint64_t start = (uint64_t)arguments->ids[first + read] * BLOCK_WORDS;
        for (uint32_t i = warp.lane; i < BLOCK_WORDS; i += LANES) {
            digest += (uint32_t)buffer[i];
            progress->wrong_words += buffer[i] != file_word(start + i, 0);
        }
        progress->consumed++;
    }
    /* z = z * z + c stays within 2 for any c from -1.9 to 0, and has no short cut. */
    float c = (float)digest * (-1.9F / 4294967296.0F), z = 0;
    for (uint32_t round = 0; round < arguments->rounds; round++) {
        UNROLL
        for (int i = 0; i < ROUND_OPERATIONS; i++)
            z = z * z + c;
    }
    progress->sum += z;
}

BENCH_INLINE void publish(const struct pipeline_arguments *arguments, struct warp warp,
                          struct progress progress) {
    arguments->sums[warp.index * LANES + warp.lane] = progress.sum;
    if (warp.lane == 0)
        fetch_add(&arguments->counters->consumed, progress.consumed);
    if (progress.wrong_words && arguments->mode != PIPELINE_NO_READS)
        fetch_add(&arguments->counters->wrong_words, progress.wrong_words);
}

HR_KERNEL_BOUNDED(bench_steps, struct pipeline_arguments, STEPS_BLOCK_THREADS, 1) {
    struct warp warp = warp_of(thread);
    struct progress progress = {0, 0, 0};
    uint32_t stride = warp.count * arguments.warp_reads, mine = warp.index * arguments.warp_reads;
    uint32_t ahead = arguments.mode == PIPELINE_ASYNCHRONOUS;
    hr_ticket next = {0};
    if (ahead)
        next = issue(&arguments, warp, mine, buffer_of(&arguments, warp, 0));
    for (uint32_t step = 0; step * stride < arguments.count; step++, mine += stride) {
        hr_ticket current = next;
        next = issue(&arguments, warp, mine + ahead * stride,
                     buffer_of(&arguments, warp, step + ahead));
        warp_barrier();
        hr_wait(arguments.view, ahead ? current : next);
        block_barrier();
        compute(&arguments, warp, mine, buffer_of(&arguments, warp, step), &progress);
        block_barrier();
    }
    publish(&arguments, warp, progress);
}

BENCH_INLINE uint32_t claim(const struct pipeline_arguments *arguments, struct warp warp) {
    uint32_t first = 0;
    if (warp.lane == 0)
        first = fetch_add(&arguments->counters->claimed, arguments->warp_reads);
    return from_lane(first, 0);
}

HR_KERNEL_BOUNDED(bench_stream, struct pipeline_arguments, STREAM_BLOCK_THREADS,
                  STREAM_BLOCKS_PER_PROCESSOR) {
    struct warp warp = warp_of(thread);
    struct progress progress = {0, 0, 0};
    uint32_t current = arguments.count; /* the first turn has nothing to compute on */
    uint32_t step = 0;
    do {
        uint32_t next = claim(&arguments, warp);
        hr_ticket ticket = issue(&arguments, warp, next, buffer_of(&arguments, warp, step + 1));
        warp_barrier();
        compute(&arguments, warp, current, buffer_of(&arguments, warp, step), &progress);
        warp_barrier();
        hr_wait(arguments.view, ticket);
        warp_barrier();
        current = next;
        step++;
    } while (current < arguments.count);
    publish(&arguments, warp, progress);
}
KERNEL_ENTRY(bench_stream)
