#include "kernels.h"

#include <headrace/kernel.h>

/* Failures reach the host through hr_check(), so the kernels need not look at statuses. */

HR_KERNEL(element, struct element_arguments) {
    uint64_t t = thread.index;
    if (t < arguments.count)
        hr_load_f32(arguments.a.view, t, &arguments.out[t]);
}

HR_INLINE void visit(const struct bfs_arguments *arguments, const uint32_t *neighbours,
                     uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (arguments->levels[neighbours[i]] == UNREACHED) {
            arguments->levels[neighbours[i]] = arguments->level + 1;
            *arguments->changed = 1;
        }
}

HR_KERNEL(bfs, struct bfs_arguments) {
    uint64_t vertex = thread.index;
    if (vertex >= arguments.vertices || arguments.levels[vertex] != arguments.level)
        return;
    uint64_t first = arguments.offsets[vertex], count = arguments.offsets[vertex + 1] - first;
    hr_span span =
        hr_span_of(arguments.neighbours.view, first * sizeof(uint32_t), count * sizeof(uint32_t));
    HR_EACH_SPAN (span) {
        visit(&arguments, (const uint32_t *)span.data, span.bytes / sizeof(uint32_t));
    }
}

HR_INLINE float dot(const struct nonzero *nonzeros, uint32_t count, const float *x) {
    float sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += nonzeros[i].value * x[nonzeros[i].column];
    return sum;
}

HR_KERNEL(spmv, struct spmv_arguments) {
    uint64_t row = thread.index;
    if (row >= arguments.rows)
        return;
    uint64_t first = arguments.offsets[row], count = arguments.offsets[row + 1] - first;
    float sum = 0;
    hr_span span = hr_span_of(arguments.nonzeros.view, first * sizeof(struct nonzero),
                              count * sizeof(struct nonzero));
    HR_EACH_SPAN (span) {
        sum += dot((const struct nonzero *)span.data, span.bytes / sizeof(struct nonzero),
                   arguments.x);
    }
    arguments.y[row] = sum;
}

HR_INLINE void average(const struct mean_arguments *arguments, uint32_t thread, bool cached) {
    uint32_t bag = thread / arguments->width, column = thread % arguments->width;
    if (bag >= arguments->bags)
        return;
    uint32_t first = arguments->offsets[bag], end = arguments->offsets[bag + 1];
    float sum = 0;
    for (uint32_t i = first; i < end; i++) {
        uint64_t index = arguments->ids[i] * arguments->width + column;
        float value = 0;
        if (cached)
            hr_load_f32(arguments->table.view, index, &value);
        else
            value = ((const float *)arguments->table.plain)[index];
        sum += value;
    }
    arguments->means[thread] = end > first ? sum / (float)(end - first) : 0;
}

HR_KERNEL(embedding_mean, struct mean_arguments) {
    average(&arguments, (uint32_t)thread.index, true);
}

#ifdef WITH_PLAIN_TWINS

HR_KERNEL(element_plain, struct element_arguments) {
    uint64_t t = thread.index;
    if (t < arguments.count)
        arguments.out[t] = ((const float *)arguments.a.plain)[t];
}

HR_KERNEL(bfs_plain, struct bfs_arguments) {
    uint64_t vertex = thread.index;
    if (vertex >= arguments.vertices || arguments.levels[vertex] != arguments.level)
        return;
    uint64_t first = arguments.offsets[vertex], count = arguments.offsets[vertex + 1] - first;
    visit(&arguments, (const uint32_t *)arguments.neighbours.plain + first, (uint32_t)count);
}

HR_KERNEL(spmv_plain, struct spmv_arguments) {
    uint64_t row = thread.index;
    if (row >= arguments.rows)
        return;
    uint64_t first = arguments.offsets[row], count = arguments.offsets[row + 1] - first;
    arguments.y[row] =
        dot((const struct nonzero *)arguments.nonzeros.plain + first, (uint32_t)count, arguments.x);
}

HR_KERNEL(embedding_mean_plain, struct mean_arguments) {
    average(&arguments, (uint32_t)thread.index, false);
}

#endif
