#include "apps/graph/formats/vertex_map.h"

#include <errno.h>
#include <stdlib.h>

#include "headrace/headrace.h"
#include "tensorfile/files.h"

enum {
    FIRST_SLOT_COUNT = 1024,
    HALF_WORD_BITS = 32
};

/* Multiplies and folds twice, so that ids which differ only in their high bits spread too. */
static uint64_t hash(uint64_t id) {
    const uint64_t golden_ratio = 0x9E3779B97F4A7C15ULL;
    id = (id ^ id >> HALF_WORD_BITS) * golden_ratio;
    id = (id ^ id >> HALF_WORD_BITS) * golden_ratio;
    return id ^ id >> HALF_WORD_BITS;
}

/* The slot that holds the id, or else the empty one where it belongs. */
static uint32_t *find_slot(const vertex_map *map, uint64_t id) {
    for (uint64_t i = hash(id);; ++i) {
        uint32_t *slot = &map->slots[i & (map->slot_count - 1)];
        if (!*slot || map->ids[*slot - 1] == id)
            return slot;
    }
}

static int grow(vertex_map *map) {
    vertex_map larger = {.count = map->count,
                         .slot_count = map->slot_count ? 2 * map->slot_count : FIRST_SLOT_COUNT};
    larger.ids = allocate(larger.slot_count / 2, sizeof *larger.ids, "the vertices");
    larger.slots = allocate(larger.slot_count, sizeof *larger.slots, "the vertices");
    if (!larger.ids || !larger.slots) {
        vertex_map_free(&larger);
        return -ENOMEM;
    }
    for (uint32_t i = 0; i < map->count; ++i) {
        larger.ids[i] = map->ids[i];
        *find_slot(&larger, map->ids[i]) = i + 1;
    }
    vertex_map_free(map);
    *map = larger;
    return 0;
}

int vertex_map_add(vertex_map *map, uint64_t id, uint32_t *number) {
    if (map->count == map->slot_count / 2 && grow(map))
        return -ENOMEM;
    uint32_t *slot = find_slot(map, id);
    if (!*slot) {
        if (map->count == MAX_VERTICES)
            return hr_set_error(-EFBIG, "the graph has more than %u vertices", MAX_VERTICES);
        map->ids[map->count] = id;
        *slot = ++map->count;
    }
    *number = *slot - 1;
    return 0;
}

int vertex_compare_ids(const void *left, const void *right) {
    uint64_t first = *(const uint64_t *)left;
    uint64_t second = *(const uint64_t *)right;
    return (first > second) - (first < second);
}

int vertex_map_sort(vertex_map *map, uint32_t **places) {
    uint64_t *sorted = allocate(map->count, sizeof *sorted, "the vertices");
    if (!sorted || !(*places = allocate(map->count, sizeof **places, "the vertices"))) {
        free(sorted);
        return -ENOMEM;
    }
    for (uint32_t i = 0; i < map->count; ++i)
        sorted[i] = map->ids[i];
    qsort(sorted, map->count, sizeof *sorted, vertex_compare_ids);
    for (uint32_t i = 0; i < map->count; ++i)
        (*places)[*find_slot(map, sorted[i]) - 1] = i;
    uint32_t count = map->count;
    vertex_map_free(map);
    *map = (vertex_map){.ids = sorted, .count = count};
    return 0;
}

void vertex_map_free(vertex_map *map) {
    free(map->ids);
    free(map->slots);
    *map = (vertex_map){0};
}
