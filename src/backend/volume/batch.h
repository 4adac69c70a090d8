/* Writes that wait in memory to be committed together, by the block. */
#ifndef HEADRACE_BACKEND_VOLUME_BATCH_H
#define HEADRACE_BACKEND_VOLUME_BATCH_H

#include "backend/volume/volume.h"

/* What has been written to one chunk of a volume's data. */
typedef struct hr_dirty_chunk {
    hr_volume *volume;
    uint64_t number;
    uint32_t rows;
    uint32_t partial_rows; /* of those, the ones with bytes that have not been written */
    uint32_t slots[HR_ROWS];
    struct hr_dirty_chunk *next;
} hr_dirty_chunk;

typedef struct hr_dirty_batch {
    uint32_t capacity; /* in slots, each of which holds a block */
    uint32_t used;
    uint32_t chunk_count;
    uint8_t *data;
    uint64_t (*written)[HR_BLOCK_BYTES / 64]; /* for a partial block, a bit for each byte */
    hr_dirty_chunk *chunks;
    hr_dirty_chunk **buckets;
    const hr_dirty_chunk **sorted;
} hr_dirty_batch;

int hr_dirty_init(hr_dirty_batch *batch, uint32_t capacity);
void hr_dirty_destroy(hr_dirty_batch *batch);
void hr_dirty_clear(hr_dirty_batch *batch);

/* NULL if nothing has been written to the chunk that holds that block of the volume. */
const hr_dirty_chunk *hr_dirty_find(const hr_dirty_batch *batch, const hr_volume *volume,
                                    uint64_t block);

/* Makes a slot that has been filled the content of a block. */
void hr_dirty_set_block(hr_dirty_batch *batch, hr_volume *volume, uint64_t block, uint32_t slot);

/* Writes within one block. Takes a slot, unless the block has one. */
void hr_dirty_write_bytes(hr_dirty_batch *batch, hr_volume *volume, uint64_t offset, uint32_t bytes,
                          const void *from);

/* Copies what has been written of a row over `block`. */
void hr_dirty_lay_over(const hr_dirty_batch *batch, const hr_dirty_chunk *chunk, uint32_t row,
                       uint8_t *block);

/* Fills `sorted`, by volume and then by number. */
void hr_dirty_sort(hr_dirty_batch *batch);

static inline uint8_t *hr_dirty_slot(const hr_dirty_batch *batch, uint32_t slot) {
    return batch->data + hr_bytes_of(slot);
}

#endif
