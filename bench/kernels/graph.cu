#include "kernels/graph.h"

#include "kernels/lanes.h"

enum {
    X_STREAM = 1 << 16, /* past any generation of a file */
    VALUE_STREAM,
    EDGE_STREAM,
    MOST_X = 8,
    MOST_VALUE = 4,
    /* Graph500's quadrants have the chances 0.57, 0.19, 0.19 and 0.05. These are running sums. */
    CHANCE_BITS = 16,
    CHANCE_A = 57 * (1 << CHANCE_BITS) / 100,
    CHANCE_AB = 76 * (1 << CHANCE_BITS) / 100,
    CHANCE_ABC = 95 * (1 << CHANCE_BITS) / 100,
    CHANCES_PER_WORD = 64 / CHANCE_BITS
};

struct edge {
    uint32_t row;
    struct nonzero nonzero;
};

BENCH_INLINE float x_of(uint32_t column) {
    return (float)(random_word(X_STREAM, column) % MOST_X + 1);
}

/* A permutation of the vertices, so that the hubs do not lie side by side. */
BENCH_INLINE uint32_t scramble(uint32_t vertex, uint32_t scale) {
    uint32_t mask = (1U << scale) - 1;
    for (int round = 0; round < 3; round++) {
        vertex = (vertex * 0x9E3779B1U + 1) & mask;
        vertex ^= vertex >> (scale / 2);
    }
    return vertex;
}

BENCH_INLINE struct edge edge_of(struct graph_arguments graph, uint64_t index) {
    uint64_t word = random_word(EDGE_STREAM, index);
    uint32_t row = (uint32_t)word, column = (uint32_t)(word >> 32);
    for (uint32_t level = 0; graph.kind == GRAPH_KRONECKER && level < graph.scale; level++) {
        word = level % CHANCES_PER_WORD ? word >> CHANCE_BITS
                                        : random_word(EDGE_STREAM + level, index);
        uint32_t chance = (uint16_t)word;
        bool lower = chance >= CHANCE_AB;
        row = row << 1 | lower;
        column = column << 1 | (chance >= (uint32_t)(lower ? CHANCE_ABC : CHANCE_A));
    }
    struct edge edge = {scramble(row, graph.scale),
                        {scramble(column, graph.scale),
                         (float)(random_word(VALUE_STREAM, index) % MOST_VALUE + 1)}};
    return edge;
}

HR_KERNEL(bench_graph_count, struct graph_arguments) {
    for (uint64_t i = thread.index; i < 1ULL << arguments.scale; i += thread.count)
        arguments.x[i] = x_of((uint32_t)i);
    for (uint64_t i = thread.index; i < arguments.count; i += thread.count) {
        struct edge edge = edge_of(arguments, i);
        fetch_add(&arguments.cursors[edge.row], 1);
        add_float(&arguments.expected[edge.row], edge.nonzero.value * x_of(edge.nonzero.column));
    }
}

HR_KERNEL(bench_graph_place, struct graph_arguments) {
    for (uint64_t i = thread.index; i < arguments.count; i += thread.count) {
        struct edge edge = edge_of(arguments, i);
        arguments.nonzeros[fetch_add(&arguments.cursors[edge.row], 1)] = edge.nonzero;
    }
}
