#include "cache/workspace.h"

#include <sys/param.h>

#include "base/carve.h"

enum {
    ALIGNMENT = 128,
    SMALLEST_CAPACITY = 1 << HR_PARTIAL_LEVELS * HR_FAN_IN_BITS
};

static size_t carve(hr_workspace *workspace, uint32_t capacity, void *memory) {
    hr_carver carver = {memory, 0};
    uint32_t sorters = MIN(capacity / HR_SORTER_ENTRIES, HR_MAX_SORTERS);
    uint32_t partials = (capacity >> HR_FAN_IN_BITS) + (capacity >> 2 * HR_FAN_IN_BITS);
    workspace->capacity = capacity;
    workspace->partial_bytes = partials * HR_PARTIAL_BYTES;
    workspace->header = hr_carve(&carver, sizeof *workspace->header, ALIGNMENT);
    for (int i = 0; i < 2; ++i)
        workspace->entries[i] = hr_carve(&carver, capacity * sizeof(uint64_t), ALIGNMENT);
    workspace->digit_counts = hr_carve(&carver, sizeof(uint32_t) * sorters * HR_DIGITS, ALIGNMENT);
    workspace->partials = hr_carve(&carver, workspace->partial_bytes, ALIGNMENT);
    return carver.used;
}

static size_t carve_largest(hr_workspace *workspace, uint64_t room, void *memory) {
    for (uint32_t capacity = 1U << HR_POSITION_BITS;; capacity /= 2) {
        size_t bytes = carve(workspace, capacity, memory);
        if (bytes <= room || capacity == SMALLEST_CAPACITY)
            return bytes;
    }
}

size_t hr_workspace_bytes(uint64_t room) {
    hr_workspace measured;
    return carve_largest(&measured, room, NULL);
}

hr_workspace hr_workspace_in(void *memory, size_t bytes) {
    hr_workspace workspace;
    carve_largest(&workspace, bytes, memory);
    return workspace;
}
