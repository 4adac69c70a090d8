#include "io/bounce.h"

#include <string.h>
#include <sys/mman.h>

static size_t chunks_for(uint32_t bytes) {
    return ((size_t)bytes + HR_BOUNCE_CHUNK_BYTES - 1) / HR_BOUNCE_CHUNK_BYTES;
}

/* A fork() during O_DIRECT into private memory can leave the data in the child's copy of a page. So
 * the child gets none. */
bool hr_bounce_init(hr_bounce *bounce) {
    char *arena =
        mmap(NULL, HR_BOUNCE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (arena == MAP_FAILED)
        return false;
    madvise(arena, HR_BOUNCE_BYTES, MADV_DONTFORK);
    *bounce = (hr_bounce){.arena = arena};
    return true;
}

void hr_bounce_destroy(hr_bounce *bounce) {
    munmap(bounce->arena, HR_BOUNCE_BYTES);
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
