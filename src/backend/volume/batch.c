#include "backend/volume/batch.h"

enum {
    WORD_BITS = 64,
    MASK_WORDS = HR_BLOCK_BYTES / WORD_BITS
};

int hr_dirty_init(hr_dirty_batch *batch, uint32_t capacity) {
    *batch = (hr_dirty_batch){.capacity = capacity,
                              .data = aligned_alloc(HR_BLOCK_BYTES, hr_bytes_of(capacity)),
                              .written = malloc(capacity * sizeof *batch->written),
                              .chunks = malloc(capacity * sizeof *batch->chunks),
                              .buckets = calloc(capacity, sizeof(hr_dirty_chunk *)),
                              .sorted = malloc(capacity * sizeof(hr_dirty_chunk *))};
    return batch->data && batch->written && batch->chunks && batch->buckets && batch->sorted
               ? 0
               : hr_no_memory();
}

void hr_dirty_destroy(hr_dirty_batch *batch) {
    free(batch->data);
    free(batch->written);
    free(batch->chunks);
    free(batch->buckets);
    free(batch->sorted);
}

static hr_dirty_chunk **bucket_of(const hr_dirty_batch *batch, const hr_volume *volume,
                                  uint64_t number) {
    static const uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    return &batch->buckets[((volume->entry.id + number) * golden_ratio >> 32) % batch->capacity];
}

void hr_dirty_clear(hr_dirty_batch *batch) {
    for (uint32_t i = 0; i < batch->chunk_count; ++i) {
        hr_dirty_chunk *chunk = &batch->chunks[i];
        *bucket_of(batch, chunk->volume, chunk->number) = NULL;
        /* Pairs with the acquire in buffer.c: a read that skips the buffer finds the new page. */
        atomic_fetch_sub_explicit(&chunk->volume->buffered, 1, memory_order_release);
    }
    batch->chunk_count = batch->used = 0;
}

const hr_dirty_chunk *hr_dirty_find(const hr_dirty_batch *batch, const hr_volume *volume,
                                    uint64_t block) {
    const hr_dirty_chunk *chunk = *bucket_of(batch, volume, block / HR_ROWS);
    while (chunk && (chunk->volume != volume || chunk->number != block / HR_ROWS))
        chunk = chunk->next;
    return chunk;
}

static hr_dirty_chunk *find_or_add(hr_dirty_batch *batch, hr_volume *volume, uint64_t block) {
    hr_dirty_chunk *chunk = (hr_dirty_chunk *)hr_dirty_find(batch, volume, block);
    if (chunk)
        return chunk;
    hr_dirty_chunk **bucket = bucket_of(batch, volume, block / HR_ROWS);
    chunk = &batch->chunks[batch->chunk_count++];
    *chunk = (hr_dirty_chunk){.volume = volume, .number = block / HR_ROWS, .next = *bucket};
    atomic_fetch_add_explicit(&volume->buffered, 1, memory_order_relaxed);
    return *bucket = chunk;
}

void hr_dirty_set_block(hr_dirty_batch *batch, hr_volume *volume, uint64_t block, uint32_t slot) {
    hr_dirty_chunk *chunk = find_or_add(batch, volume, block);
    chunk->slots[block % HR_ROWS] = slot;
    chunk->rows |= 1U << block % HR_ROWS;
    chunk->partial_rows &= ~(1U << block % HR_ROWS);
}

/* Returns whether every bit is now set. */
static bool set_bits(uint64_t *mask, uint32_t first, uint32_t count) {
    for (uint32_t at = first, end = first + count; at < end;) {
        uint32_t run = MIN(end - at, WORD_BITS - at % WORD_BITS);
        mask[at / WORD_BITS] |= UINT64_MAX >> (WORD_BITS - run) << at % WORD_BITS;
        at += run;
    }
    uint64_t all = UINT64_MAX;
    for (uint32_t i = 0; i < MASK_WORDS; ++i)
        all &= mask[i];
    return all == UINT64_MAX;
}

void hr_dirty_write_bytes(hr_dirty_batch *batch, hr_volume *volume, uint64_t offset, uint32_t bytes,
                          const void *from) {
    hr_dirty_chunk *chunk = find_or_add(batch, volume, offset / HR_BLOCK_BYTES);
    uint32_t row = offset / HR_BLOCK_BYTES % HR_ROWS;
    uint32_t skipped = offset % HR_BLOCK_BYTES;
    if (!(chunk->rows >> row & 1)) {
        chunk->slots[row] = batch->used++;
        chunk->rows |= 1U << row;
        chunk->partial_rows |= 1U << row;
        memset(batch->written[chunk->slots[row]], 0, sizeof *batch->written);
    }
    memcpy(hr_dirty_slot(batch, chunk->slots[row]) + skipped, from, bytes);
    if (chunk->partial_rows >> row & 1 &&
        set_bits(batch->written[chunk->slots[row]], skipped, bytes))
        chunk->partial_rows &= ~(1U << row);
}

void hr_dirty_lay_over(const hr_dirty_batch *batch, const hr_dirty_chunk *chunk, uint32_t row,
                       uint8_t *block) {
    if (!chunk || !(chunk->rows >> row & 1))
        return;
    const uint8_t *data = hr_dirty_slot(batch, chunk->slots[row]);
    if (!(chunk->partial_rows >> row & 1)) {
        memcpy(block, data, HR_BLOCK_BYTES);
        return;
    }
    for (size_t at = 0; at < HR_BLOCK_BYTES; at += WORD_BITS) {
        uint64_t mask = batch->written[chunk->slots[row]][at / WORD_BITS];
        if (mask == UINT64_MAX)
            memcpy(block + at, data + at, WORD_BITS);
        else
            for (; mask; mask &= mask - 1)
                block[at + __builtin_ctzll(mask)] = data[at + __builtin_ctzll(mask)];
    }
}

static int by_place(const void *left, const void *right) {
    const hr_dirty_chunk *a = *(const hr_dirty_chunk *const *)left;
    const hr_dirty_chunk *b = *(const hr_dirty_chunk *const *)right;
    if (a->volume != b->volume)
        return a->volume->entry.id < b->volume->entry.id ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

void hr_dirty_sort(hr_dirty_batch *batch) {
    for (uint32_t i = 0; i < batch->chunk_count; ++i)
        batch->sorted[i] = &batch->chunks[i];
    qsort(batch->sorted, batch->chunk_count, sizeof(hr_dirty_chunk *), by_place);
}
