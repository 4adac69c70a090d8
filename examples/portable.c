/* One kernel for both devices: counts a file's lines on the GPU, or on the CPU if there is none.
 *
 *     portable FILE [cpu|cuda:N] */
#include <inttypes.h>

#include "check.h"
#include "portable.h"

int main(int argc, char **argv) {
    fail_if(argc < 2 || argc > 3, "usage: portable FILE [cpu|cuda:N]");
    hr_options options = HR_OPTIONS_INIT;
    options.cache_bytes = 16 << 20;
    if (argc == 3)
        check(hr_parse_device(argv[2], &options.device));
    hr_context *context;
    hr_store *file;
    check(hr_create(&options, &context));
    check(hr_open(context, argv[1], HR_READ, NULL, &file));

    hr_grid grid = hr_grid_for(context, hr_store_size(file) / PIECE_BYTES + 1);
    size_t threads = (size_t)grid.blocks * grid.block_threads;
    void *counts;
    check(hr_alloc(context, HR_MEMORY_PINNED, threads * sizeof(uint64_t), &counts));

    struct count_arguments arguments = {hr_view_of(file), counts};
    check(hr_launch(context, &count_newlines, grid, &arguments));
    check(hr_sync(context, grid.stream));

    uint64_t lines = 0;
    for (size_t i = 0; i < threads; i++)
        lines += arguments.counts[i];
    printf("%" PRIu64 " lines, counted on %s\n", lines, hr_device_name(context));

    hr_free(context, counts);
    check(hr_destroy(context));
    return 0;
}
