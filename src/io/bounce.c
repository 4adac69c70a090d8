#include "io/bounce.h"

#include <stdlib.h>
#include <string.h>

static size_t chunks_for(uint32_t bytes) {
    return ((size_t)bytes + HR_BOUNCE_CHUNK_BYTES - 1) / HR_BOUNCE_CHUNK_BYTES;
}

bool hr_bounce_init(hr_bounce *bounce) {
    *bounce = (hr_bounce){.arena = aligned_alloc(HR_BOUNCE_ALIGNMENT, HR_BOUNCE_BYTES)};
    return bounce->arena != NULL;
}

void hr_bounce_destroy(hr_bounce *bounce) {
    free(bounce->arena);
}

void *hr_bounce_take(hr_bounce *bounce, uint32_t bytes) {
    size_t count = chunks_for(bytes);
    size_t first = 0;
    for (size_t chunk = 0; chunk < HR_BOUNCE_CHUNKS; ++chunk) {
        if (bounce->taken[chunk]) {
            first = chunk + 1;
        } else if (chunk + 1 - first == count) {
            memset(bounce->taken + first, true, count);
            return bounce->arena + first * HR_BOUNCE_CHUNK_BYTES;
        }
    }
    return NULL;
}

void hr_bounce_give_back(hr_bounce *bounce, const void *buffer, uint32_t bytes) {
    size_t first = (size_t)((const char *)buffer - bounce->arena) / HR_BOUNCE_CHUNK_BYTES;
    memset(bounce->taken + first, false, chunks_for(bytes));
}
