#include "kernels/graph.h"

#include "kernels/lanes.h"

enum {
    X_STREAM = 1 << 16, /* past any generation of a file */
    MAX_X = 8,
    MAX_VALUE = 4
};

struct entry {
    uint32_t row;
    struct nonzero nonzero;
};

BENCH_INLINE float x_of(uint32_t column) {
    return (float)(random_word(X_STREAM, column) % MAX_X + 1);
}

BENCH_INLINE struct entry entry_of(struct matrix_arguments graph, uint64_t index) {
    graph_recipe recipe = {graph.kind, graph.scale, MAX_VALUE, 0};
    generated_edge made = generate_edge(recipe, index);
    struct entry entry = {made.from, {made.to, (float)made.weight}};
    return entry;
}

HR_KERNEL(bench_graph_count, struct matrix_arguments) {
    for (uint64_t i = thread.index; i < 1ULL << arguments.scale; i += thread.count)
        arguments.x[i] = x_of((uint32_t)i);
    for (uint64_t i = thread.index; i < arguments.count; i += thread.count) {
        struct entry entry = entry_of(arguments, i);
        fetch_add(&arguments.cursors[entry.row], 1);
        add_float(&arguments.expected[entry.row], entry.nonzero.value * x_of(entry.nonzero.column));
    }
}

HR_KERNEL(bench_graph_place, struct matrix_arguments) {
    for (uint64_t i = thread.index; i < arguments.count; i += thread.count) {
        struct entry entry = entry_of(arguments, i);
        arguments.nonzeros[fetch_add(&arguments.cursors[entry.row], 1)] = entry.nonzero;
    }
}
