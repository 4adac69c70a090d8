/* A replacement policy of your own. Going round a file that is larger than the cache, LRU always
 * evicts what is needed soonest, and never hits. This policy keeps the front of the file instead.
 *
 *     custom_policy FILE [cpu|cuda:N] */
#define HR_CUSTOM_POLICY
#include <headrace/kernel.h>

/* A line's note is its number in the file, and hits leave it alone. */
HR_INLINE uint32_t hr_policy_on_fill(hr_view view, uint64_t offset) {
    return (uint32_t)(offset / hr_line_bytes(view));
}

HR_INLINE uint32_t hr_policy_on_hit(uint32_t note) {
    return note;
}

HR_INLINE uint32_t hr_policy_choose(hr_policy_set set) {
    uint32_t victim = 0, furthest = 0;
    for (uint32_t way = 0; way < set.ways; way++) {
        if (set.candidates >> way & 1 && hr_policy_note(set, way) >= furthest) {
            furthest = hr_policy_note(set, way);
            victim = way;
        }
    }
    return victim;
}

struct sum_arguments {
    hr_view file;
    uint64_t *sum;
};

/* One thread, so that the order of the reads is plain to see. */
HR_KERNEL(sum_bytes, struct sum_arguments) {
    if (thread.index)
        return;
    hr_span span = hr_span_of(arguments.file, 0, hr_size(arguments.file));
    uint64_t sum = 0;
    HR_EACH_SPAN (span) {
        for (uint32_t i = 0; i < span.bytes; i++)
            sum += ((const uint8_t *)span.data)[i];
    }
    *arguments.sum = sum;
}

#ifndef __CUDACC__ /* This file is compiled by nvcc and as C, and one main() is enough. */
#include <inttypes.h>

#include "check.h"

int main(int argc, char **argv) {
    fail_if(argc < 2 || argc > 3, "usage: custom_policy FILE [cpu|cuda:N]");
    hr_options options = HR_OPTIONS_INIT;
    options.cache_bytes = 256 << 10;
    if (argc == 3)
        check(hr_parse_device(argv[2], &options.device));
    hr_context *context;
    hr_store *file;
    void *sum;
    check(hr_create(&options, &context));
    check(hr_open(context, argv[1], HR_READ, NULL, &file));
    check(hr_alloc(context, HR_MEMORY_PINNED, sizeof(uint64_t), &sum));

    struct sum_arguments arguments = {hr_view_of(file), sum};
    for (int pass = 1; pass <= 3; pass++) {
        hr_stats stats;
        check(hr_launch(context, &sum_bytes, (hr_grid){1, 1, NULL}, &arguments));
        check(hr_sync(context, NULL));
        check(hr_get_stats(context, &stats, sizeof stats));
        printf("pass %d: sum %" PRIu64 ", %" PRIu64 " hits so far\n", pass, *arguments.sum,
               stats.hits);
    }
    hr_free(context, sum);
    check(hr_destroy(context));
    return 0;
}
#endif
