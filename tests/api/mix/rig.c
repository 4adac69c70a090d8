#include "api/mix/rig.h"

#include <sys/param.h>

#include "headrace/share.h"

enum {
    LINE_METADATA = 20,
    POOL_METADATA = 256,
    ROOMY_BYTES = 96 << 20,
    TABLE_TAIL = 13,
    DRIVE_TABLE_BYTES = 5 << 20, /* On a drive, the work store follows the table. */
    THREADS_PER_ROW = 8,
    MIN_ROWS = 2,
    ZONE_OWNER_BYTES = 256 << 10,
    MIN_ZONE_TURNS = 2,
    MAX_ZONE_TURNS = 64,
    MAX_GROUPS = 128,
    LONGEST_GROUP_RUN = 24, /* so that some warps span two groups */
    STEPS_PER_FLUSH = 48,   /* over all warps */
    BULK_STEPS_PER_FLUSH = 512,
    BULK_RARITY = 256,
    LARGE_GRID_RARITY = 8
};

static uint64_t divide_up(uint64_t count, uint64_t size) {
    return (count + size - 1) / size;
}

static hr_options options_for(const mix_target *target, const mix_configuration *configuration) {
    hr_options options = target->options;
    uint64_t pools = configuration->table_line_bytes ? 2 : 1;
    uint64_t line_bytes = configuration->line_bytes > configuration->table_line_bytes
                              ? configuration->line_bytes
                              : configuration->table_line_bytes;
    uint64_t lines = configuration->cache_lines * (line_bytes + LINE_METADATA);
    uint64_t metadata = (uint64_t)configuration->host_lines * LINE_METADATA + POOL_METADATA;
    options.cache_bytes = pools * (lines ? lines + metadata : ROOMY_BYTES);
    options.host_cache_bytes = pools * configuration->host_lines * line_bytes;
    options.queue_count = configuration->queue_count;
    options.queue_depth = configuration->queue_depth;
    options.policy = configuration->policy;
    options.service = configuration->service && options.device != HR_DEVICE_CPU ? HR_ON : HR_OFF;
    return options;
}

static void *upload(hr_context *context, const void *data, size_t bytes) {
    void *memory = test_buffer(context, HR_MEMORY_DEVICE, bytes);
    assert_ok(hr_memcpy(context, memory, data, bytes, NULL));
    return memory;
}

static void place_zone(mix_arguments *mix, uint64_t start) {
    uint64_t row_bytes = roundup(mix->region_bytes, sizeof(double));
    mix->zone_row_bytes = (uint32_t)row_bytes;
    mix->zone_turns =
        (uint32_t)MIN(MAX(ZONE_OWNER_BYTES / row_bytes, MIN_ZONE_TURNS), MAX_ZONE_TURNS);
    mix->zone_offset = roundup(start, row_bytes);
    mix->regions_offset = mix->zone_offset + row_bytes * mix->zone_turns * MIX_ZONE_OWNERS;
}

static void create_stores(mix_rig *rig, const mix_configuration *configuration) {
    mix_arguments *mix = &rig->arguments;
    uint32_t line_bytes = configuration->line_bytes;
    uint32_t table_line_bytes =
        configuration->table_line_bytes ? configuration->table_line_bytes : line_bytes;
    uint64_t common_end = MIX_COMMON_OFFSET + 2ULL * (line_bytes + mix->region_bytes);
    mix->rows_offset = divide_up(common_end, MIX_ROW_BYTES) * MIX_ROW_BYTES;
    mix->row_count = MIN_ROWS + mix->thread_count / THREADS_PER_ROW;
    place_zone(mix, mix->rows_offset + (uint64_t)mix->row_count * MIX_ROW_BYTES);
    mix_files_create(&rig->work_files, "work", configuration->store, DRIVE_TABLE_BYTES,
                     mix->regions_offset + (uint64_t)mix->thread_count * mix->region_bytes,
                     pattern_word(mix->seed));
    mix_files_create(
        &rig->table_files, "table",
        configuration->store == MIX_DRIVE_LARGE_BLOCKS ? MIX_BUFFERED : configuration->store, 0,
        (uint64_t)MIX_TABLE_LINES * table_line_bytes + TABLE_TAIL, pattern_word(~mix->seed));
    if (configuration->store == MIX_TOO_LARGE)
        mix_pretend_available(rig->work_files.bytes);
    rig->work = mix_files_open(&rig->work_files, rig->context, HR_WRITE, line_bytes);
    mix->work = hr_view_of(rig->work);
    mix->behind = hr_view_of(mix_files_open(&rig->work_files, rig->context, HR_READ, line_bytes));
    mix->table = hr_view_of(mix_files_open(&rig->table_files, rig->context,
                                           HR_READ | (configuration->resident ? HR_RESIDENT : 0),
                                           table_line_bytes));
    mix->work_array = upload(rig->context, rig->work_files.array, rig->work_files.bytes);
    mix->table_array = upload(rig->context, rig->table_files.array, rig->table_files.bytes);
}

/* Each thread collects one request for each that it adds, so a place for each member is enough. */
static void create_groups(mix_rig *rig) {
    mix_arguments *mix = &rig->arguments;
    uint32_t half = mix->thread_count / 2;
    mix->group_run = half < LONGEST_GROUP_RUN ? half : LONGEST_GROUP_RUN;
    uint64_t runs = divide_up(mix->thread_count, mix->group_run);
    hr_group *groups[MAX_GROUPS];
    mix->group_count = runs < MAX_GROUPS ? (uint32_t)runs : MAX_GROUPS;
    uint32_t capacity = (uint32_t)divide_up(runs, mix->group_count) * mix->group_run;
    for (uint32_t i = 0; i < mix->group_count; ++i) {
        assert_ok(hr_group_create(rig->context, capacity, &groups[i]));
        test_keep(rig->context, groups[i]);
    }
    mix->groups = upload(rig->context, groups, mix->group_count * sizeof(hr_group *));
}

void mix_rig_create(mix_rig *rig, const mix_target *target, const mix_configuration *configuration,
                    uint64_t seed) {
    hr_options options = options_for(target, configuration);
    *rig =
        (mix_rig){.configuration = configuration, .seed = seed, .context = test_create(&options)};
    rig->shape = target->shape(rig->context, configuration);
    uint32_t threads =
        rig->shape.grid.blocks * rig->shape.block_threads * (configuration->two_kernels ? 2 : 1);
    uint32_t warps = (uint32_t)divide_up(threads, target->warp_size);
    mix_arguments *mix = &rig->arguments;
    *mix = (mix_arguments){
        .seed = pattern_word(pattern_word(seed) + (configuration - mix_configurations)),
        .region_bytes = configuration->region_bytes,
        .thread_count = threads,
        .block_threads = rig->shape.block_threads,
        .costly_rarity = configuration->bulk        ? BULK_RARITY
                         : configuration->occupancy ? LARGE_GRID_RARITY
                                                    : 1,
        .flush_rarity = warps * (configuration->bulk ? BULK_STEPS_PER_FLUSH : STEPS_PER_FLUSH)};
    create_stores(rig, configuration);
    create_groups(rig);
    assert_ok(hr_share_create(rig->context, mix->row_count, MIX_ROW_BYTES, &mix->shares));
    test_keep(rig->context, mix->shares);
    mix->buffers = test_buffer(rig->context, HR_MEMORY_DEVICE,
                               (size_t)threads * (mix->region_bytes + MIX_BUFFER_SLACK));
    mix->threads = test_buffer(rig->context, HR_MEMORY_DEVICE, threads * sizeof(mix_thread));
    mix->results = test_buffer(rig->context, HR_MEMORY_DEVICE, sizeof(mix_results));
    for (uint32_t i = 0; i < MIX_CALLERS; ++i)
        mix_caller_create(&rig->callers[i], rig, i);
}

void mix_rig_compare(mix_rig *rig) {
    mix_files_close(&rig->work_files);
    mix_files_close(&rig->table_files);
    assert_ok(hr_memcpy(rig->context, rig->work_files.array, rig->arguments.work_array,
                        rig->work_files.bytes, NULL));
    mix_files_compare(&rig->work_files);
    mix_files_compare(&rig->table_files);
}

int mix_rig_destroy(mix_rig *rig) {
    int status = rig->context ? hr_drain(rig->context, NULL) : 0;
    for (uint32_t i = 0; i < MIX_CALLERS; ++i)
        mix_caller_destroy(&rig->callers[i]);
    int destroyed = test_destroy(rig->context);
    mix_pretend_available(0);
    mix_files_remove(&rig->work_files);
    mix_files_remove(&rig->table_files);
    *rig = (mix_rig){0};
    return status ? status : destroyed;
}
