#include "figures/blocks.h"

#include <errno.h>

enum {
    DRAW_STREAM = 1 << 17
};

static const uint64_t cache_bytes[SCALE_COUNT] = {256 * MIB, 32 * MIB, 512 * KIB};

int blocks_open(struct trial *trial, const struct scratch_file *file, unsigned flags,
                hr_switch service, const char *key, struct blocks *blocks) {
    *blocks = (struct blocks){.trial = trial,
                              .file = file,
                              .total = (uint32_t)(file->bytes / BLOCK_BYTES),
                              .lanes = trial_on_gpu(trial) ? GPU_WARP_LANES : 1};
    size_t id_bytes = blocks->total * sizeof(uint32_t);
    TRY(trial_context(trial, cache_bytes[trial->session->scale], service, &blocks->context));
    TRY(trial_open(trial, blocks->context, file, flags, BLOCK_BYTES, key, &blocks->store));
    TRY(trial_alloc(trial, blocks->context, HR_MEMORY_DEVICE, id_bytes, &blocks->device_ids));
    TRY(trial_host_alloc(trial, id_bytes, &blocks->ids));
    for (uint32_t i = 0; i < blocks->total; i++)
        blocks->ids[i] = i;
    /* No two contexts draw the same blocks, or the second would find them in a drive's cache. */
    blocks->draws = (uint64_t)trial->session->block_sets++ << 32;
    return 0;
}

int blocks_open_data(struct trial *trial, unsigned flags, struct blocks *blocks) {
    const struct scratch_file *file = NULL;
    TRY(trial_data_file(trial, flags, &file));
    return blocks_open(trial, file, flags, HR_AUTO, "path", blocks);
}

int blocks_draw(struct blocks *blocks, uint32_t count) {
    if (count > blocks->total)
        return hr_set_error(-ERANGE, "a run needs %u blocks, and the file has %u", count,
                            blocks->total);
    uint32_t *ids = blocks->ids;
    for (uint32_t i = 0; i < count; i++) { /* Fisher and Yates */
        uint64_t other = i + random_word(DRAW_STREAM, blocks->draws++) % (blocks->total - i);
        uint32_t id = ids[other];
        ids[other] = ids[i];
        ids[i] = id;
    }
    return hr_memcpy(blocks->context, blocks->device_ids, ids, count * sizeof(*ids), NULL);
}
