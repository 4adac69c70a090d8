/* A drive takes a buffer as a list of its contiguous ranges, and the kernel pins it page by page
 * for each operation. In huge pages a buffer is one slice, so the pool is our own mapping where
 * CUDA will register that. */
#include "transfer/staging.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/host.h"
#include "base/workers.h"

enum {
    HUGE_PAGE = 2 << 20,
    MAX_HELPERS = 7
};

typedef struct touching {
    char *memory;
    size_t bytes;
    atomic_size_t taken;
} touching;

static void *touch_pages(void *argument) {
    touching *work = argument;
    for (;;) {
        size_t at = atomic_fetch_add_explicit(&work->taken, HUGE_PAGE, memory_order_relaxed);
        if (at >= work->bytes)
            return NULL;
        memset(work->memory + at, 0, MIN(work->bytes - at, HUGE_PAGE));
    }
}

static bool map_and_pin(hr_device *device, hr_staging *staging) {
    char *mapping = mmap(NULL, staging->bytes + HUGE_PAGE, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return false;
    char *memory = mapping + (0 - (uintptr_t)mapping) % HUGE_PAGE;
    madvise(memory, staging->bytes, MADV_HUGEPAGE);
    /* After fork(), a write would otherwise move us to a copy of the page that the GPU knows. */
    madvise(memory, staging->bytes, MADV_DONTFORK);
    if (device->has_own_memory) {
        /* Linux clears each new page. On one core, that is most of the time that set-up takes. */
        touching work = {.memory = memory, .bytes = staging->bytes};
        hr_workers_run("hr-transfer", MIN(hr_core_count() / 2, MAX_HELPERS), touch_pages,
                       touch_pages, &work);
        if (device->operations->pin(device, memory, staging->bytes)) {
            munmap(mapping, staging->bytes + HUGE_PAGE);
            return false;
        }
    }
    staging->mapping = mapping;
    staging->memory = memory;
    return true;
}

int hr_staging_create(hr_device *device, size_t bytes, hr_staging *staging) {
    *staging = (hr_staging){.bytes = bytes};
    if (map_and_pin(device, staging))
        return 0;
    return device->operations->allocate(device, HR_MEMORY_PINNED, bytes, (void **)&staging->memory);
}

void hr_staging_destroy(hr_device *device, hr_staging *staging) {
    if (!staging->mapping) {
        device->operations->release(device, staging->memory);
        return;
    }
    if (device->has_own_memory)
        device->operations->unpin(device, staging->memory, staging->bytes);
    munmap(staging->mapping, staging->bytes + HUGE_PAGE);
}
