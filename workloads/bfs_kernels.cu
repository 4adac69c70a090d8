#include "workloads/bfs_kernels.h"

#include "headrace/kernel.h"

/* The lanes of a warp take neighbouring items, so they want the same lines, and a full grid keeps a
 * drive busy. CPU threads are few: each takes a run of items, and prefetches. */
enum {
    RUN_ITEMS = HR_WARP_SIZE > 1 ? 1 : 256,
    ITEMS_AHEAD = HR_WARP_SIZE > 1 ? 0 : 64
};

typedef struct byte_range {
    uint64_t offset;
    uint64_t bytes;
} byte_range;

/* The item that a thread takes in a step. It grows with the step. */
HR_INLINE uint64_t item_at(hr_thread thread, uint64_t step) {
    return (step / RUN_ITEMS * thread.count + thread.index) * RUN_ITEMS + step % RUN_ITEMS;
}

/* What a kernel queues is read only by later kernels, so no atomic here needs to order anything. */
HR_INLINE void enqueue(const bfs_arguments *search, uint32_t vertex) {
    uint64_t degree = search->offsets[vertex + 1] - search->offsets[vertex];
    if (!degree)
        return;
    uint32_t tier = 0;
    while (tier + 1 < BFS_TIERS && degree > (uint64_t)search->share << (tier * BFS_TIER_BITS))
        ++tier;
    search->queues[tier][hr_atomic_add32(&search->tails[tier], 1, HR_RELAXED)] = vertex;
}

HR_INLINE void visit(const bfs_arguments *search, uint32_t vertex) {
    uint32_t *level = &search->levels[vertex];
    if (hr_atomic_load32(level, HR_RELAXED) == BFS_UNREACHED &&
        hr_atomic_cas32(level, BFS_UNREACHED, search->level + 1, HR_RELAXED) == BFS_UNREACHED)
        enqueue(search, vertex);
}

/* An item is one team member's part of one vertex's edges. The last members may get none. */
HR_INLINE byte_range edges_of_item(const bfs_arguments *search, uint64_t item) {
    uint64_t team = 1ULL << search->team_bits;
    uint32_t vertex = search->frontier[item >> search->team_bits];
    uint64_t first = search->offsets[vertex];
    uint64_t end = search->offsets[vertex + 1];
    uint64_t each = (end - first + team - 1) >> search->team_bits;
    first = hr_smaller(first + (item & (team - 1)) * each, end);
    uint64_t count = hr_smaller(each, end - first);
    byte_range range = {first * sizeof(uint32_t), count * sizeof(uint32_t)};
    return range;
}

HR_KERNEL(bfs_collect, bfs_arguments) {
    uint64_t vertex = 0;
    for (uint64_t step = 0; (vertex = item_at(thread, step)) < arguments.vertex_count; ++step)
        if (arguments.levels[vertex] == arguments.level)
            enqueue(&arguments, (uint32_t)vertex);
}

HR_KERNEL(bfs_expand, bfs_arguments) {
    uint64_t item_count = (uint64_t)arguments.frontier_count << arguments.team_bits;
    uint64_t item = 0;
    for (uint64_t step = 0; (item = item_at(thread, step)) < item_count; ++step) {
        uint64_t later = item_at(thread, step + ITEMS_AHEAD);
        if (ITEMS_AHEAD != 0 && later < item_count) {
            byte_range ahead = edges_of_item(&arguments, later);
            hr_prefetch(arguments.targets, ahead.offset, ahead.bytes);
        }
        byte_range edges = edges_of_item(&arguments, item);
        hr_span span = hr_span_of(arguments.targets, edges.offset, edges.bytes);
        HR_EACH_SPAN (span) {
            const uint32_t *targets = (const uint32_t *)span.data;
            for (uint32_t i = 0; i < span.bytes / sizeof *targets; ++i)
                visit(&arguments, targets[i]);
        }
        if (span.status)
            return;
    }
}
