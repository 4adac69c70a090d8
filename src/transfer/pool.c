/* A drive takes a buffer as a list of its contiguous pieces, and the kernel pins it page by page
 * for each operation. In huge pages a buffer is one piece, so the pool is our own mapping where
 * CUDA will register that. */
#include "transfer/pool.h"

#include <string.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 << 20
};

static bool map_and_pin(hr_device *device, hr_pinned_pool *pool) {
    char *mapping = mmap(NULL, pool->bytes + HUGE_PAGE, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return false;
    char *memory = mapping + (0 - (uintptr_t)mapping) % HUGE_PAGE;
    madvise(memory, pool->bytes, MADV_HUGEPAGE);
    /* After fork(), a write would otherwise move us to a copy of the page that the GPU knows. */
    madvise(memory, pool->bytes, MADV_DONTFORK);
    if (device->has_own_memory) {
        memset(memory, 0, pool->bytes);
        if (device->operations->pin(device, memory, pool->bytes)) {
            munmap(mapping, pool->bytes + HUGE_PAGE);
            return false;
        }
    }
    pool->mapping = mapping;
    pool->memory = memory;
    return true;
}

int hr_pinned_pool_create(hr_device *device, size_t bytes, hr_pinned_pool *pool) {
    *pool = (hr_pinned_pool){.bytes = bytes};
    if (map_and_pin(device, pool))
        return 0;
    return device->operations->allocate(device, HR_MEMORY_PINNED, bytes, (void **)&pool->memory);
}

void hr_pinned_pool_destroy(hr_device *device, hr_pinned_pool *pool) {
    if (!pool->mapping) {
        device->operations->release(device, pool->memory);
        return;
    }
    if (device->has_own_memory)
        device->operations->unpin(device, pool->memory, pool->bytes);
    munmap(pool->mapping, pool->bytes + HUGE_PAGE);
}
