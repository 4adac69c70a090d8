/* Which of the staging buffers a chunk gets.
 *
 * A GPU copies large buffers fastest, but small transfers and writes need many. So a long read
 * joins a run of neighbours into one. Runs are taken from the end of staging and single buffers
 * from its start, which keeps runs whole. Where none is, a read does with one buffer, and so never
 * waits. */
#include "transfer/pipeline.h"

enum {
    RUN_BYTES = 8 << 20,
    MIN_RUNS = 8 /* in staging, so that a store's last one still leaves buffers to others */
};

static uint32_t run_length(const hr_pipeline *pipeline) {
    uint32_t length = (uint32_t)hr_smaller(RUN_BYTES / pipeline->settings.buffer_bytes,
                                           pipeline->chunk_count / MIN_RUNS);
    return length ? length : 1;
}

static bool are_free(const hr_chunk *first, uint32_t count) {
    while (count && first[count - 1].stage == HR_STAGE_FREE)
        --count;
    return !count;
}

/* Returns the first of `count` free buffers, or else of one, and then sets `count` to 1. */
static uint32_t find_free(const hr_pipeline *pipeline, uint32_t *count) {
    uint32_t length = run_length(pipeline);
    for (uint32_t end = pipeline->chunk_count; *count > 1 && end >= length; end -= length)
        if (are_free(&pipeline->chunks[end - length], *count))
            return end - length;
    uint32_t first = 0;
    while (pipeline->chunks[first].stage != HR_STAGE_FREE)
        ++first;
    *count = 1;
    return first;
}

hr_chunk *hr_chunk_claim(hr_pipeline *pipeline, hr_batch *batch, uint64_t bytes) {
    uint64_t wanted = bytes ? (bytes - 1) / pipeline->settings.buffer_bytes + 1 : 1;
    uint32_t count = (uint32_t)hr_smaller(wanted, run_length(pipeline));
    hr_chunk *chunk = &pipeline->chunks[find_free(pipeline, &count)];
    for (uint32_t i = 0; i < count; ++i)
        chunk[i].stage = HR_STAGE_CLAIMED;
    chunk->buffers = count;
    chunk->batch = batch;
    chunk->writes = batch->writes;
    ++batch->chunks;
    batch->parts[batch->next_part].store->transfers->buffers += count;
    pipeline->claimed_count += count;
    return chunk;
}

void hr_chunk_free(hr_chunk *chunk) {
    chunk->part.store->transfers->buffers -= chunk->buffers;
    chunk->pipeline->claimed_count -= chunk->buffers;
    if (chunk->batch)
        --chunk->batch->chunks;
    chunk->batch = NULL;
    for (uint32_t i = 0; i < chunk->buffers; ++i)
        chunk[i].stage = HR_STAGE_FREE;
}
