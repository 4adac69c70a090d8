#include "api/mix/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backend/file/page_cache.h"
#include "queue/nvme/media.h"

enum {
    MARGIN = 17,
    UNIT = 8192,
    LOOK_MILLISECONDS = 6 /* The library has looked at the memory again by then. */
};

static _Atomic uint64_t pretended;

/* The linker sends the library's calls here. Another HEADRACE_SYSTEM_ROOT would hide real drives,
 * and could not be set while the soak's other contexts run. */
uint64_t __real_hr_memory_available(void);
uint64_t __wrap_hr_memory_available(void);
uint64_t __wrap_hr_memory_available(void) {
    uint64_t bytes = atomic_load_explicit(&pretended, memory_order_relaxed);
    return bytes ? bytes : __real_hr_memory_available();
}

void mix_pretend_available(uint64_t bytes) {
    if (atomic_exchange_explicit(&pretended, bytes, memory_order_relaxed) != bytes)
        sleep_ms(LOOK_MILLISECONDS);
}

static uint64_t margin_of(const mix_files *files) {
    return files->kind == MIX_OFFSET || files->kind >= MIX_DRIVE_OFFSET ? MARGIN : 0;
}

static uint64_t image_bytes(const mix_files *files) {
    return files->bytes + 2 * margin_of(files);
}

static size_t unit_bytes(const mix_files *files, uint64_t offset) {
    uint64_t left = image_bytes(files) - offset;
    return left < UNIT ? left : UNIT;
}

static void write_member(const mix_files *files, uint64_t member) {
    FILE *file = fopen(files->paths[member], "wb");
    assert_non_null(file);
    for (uint64_t at = member * UNIT; at < image_bytes(files); at += (uint64_t)files->count * UNIT)
        assert_int_equal(fwrite(files->image + at, unit_bytes(files, at), 1, file), 1);
    assert_int_equal(fclose(file), 0);
}

/* Returns false if the file system keeps it in RAM. */
static bool make_cold(const char *path, uint64_t bytes) {
    evict(path);
    int file = open(path, O_RDONLY);
    bool cold = hr_page_cache_percent(file, bytes, 0, bytes) == 0;
    close(file);
    return cold;
}

void mix_files_create(mix_files *files, const char *label, mix_store kind, uint64_t base,
                      uint64_t bytes, uint64_t seed) {
    uint32_t count = kind == MIX_STRIPED ? MIX_MAX_MEMBERS : kind < MIX_DRIVE;
    *files = (mix_files){.kind = kind, .count = count, .bytes = bytes, .base = count ? 0 : base};
    files->image = malloc(image_bytes(files));
    assert_non_null(files->image);
    files->array = files->image + margin_of(files);
    pattern_fill(files->image, seed, image_bytes(files));
    for (uint32_t member = 0; member < files->count; ++member) {
        snprintf(files->name, sizeof files->name, "%s.%u", label, member);
        files->paths[member] = scratch_path(files->name);
        write_member(files, member);
    }
    files->cold = kind == MIX_TOO_LARGE && make_cold(files->paths[0], bytes);
    if (!count) {
        snprintf(files->name, sizeof files->name, "%s",
                 media_name(kind == MIX_DRIVE_LARGE_BLOCKS, kind == MIX_DRIVE_PEER));
        assert_true(base + image_bytes(files) <= MEDIA_BYTES);
        media_write(files->name, base, files->image, image_bytes(files));
    } else if (kind == MIX_STRIPED)
        snprintf(files->name, sizeof files->name, "stripe:%d:%s|%s|%s", UNIT, files->paths[0],
                 files->paths[1], files->paths[2]);
    else
        snprintf(files->name, sizeof files->name, "%s",
                 kind == MIX_JITTER ? test_simulated("jitter=100us", files->paths[0])
                                    : files->paths[0]);
}

hr_store *mix_files_open(mix_files *files, hr_context *context, unsigned flags,
                         uint32_t line_bytes) {
    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.line_bytes = line_bytes;
    options.offset = files->base + margin_of(files);
    options.length = files->bytes;
    /* A second store must see the file itself, and not rows that it has kept. */
    if (files->kind == MIX_TOO_LARGE && files->store_count)
        flags |= HR_DIRECT;
    else if (files->kind >= MIX_BUFFERED && !(flags & HR_RESIDENT))
        flags |= files->kind == MIX_DIRECT ? HR_DIRECT : HR_BUFFERED;
    hr_store *store = media_open(context, files->name, flags, &options);
    files->stores[files->store_count++] = store;
    return store;
}

/* The writer comes first, as it was opened. */
void mix_files_close(mix_files *files) {
    for (uint32_t i = 0; i < files->store_count; ++i)
        assert_ok(hr_close(files->stores[i]));
    files->store_count = 0;
}

static void compare_unit(const mix_files *files, const uint8_t *unit, uint64_t at, size_t bytes) {
    for (size_t i = 0; i < bytes; ++i)
        if (unit[i] != files->image[at + i])
            fail_msg("after closing, byte %" PRId64 " of %s is %d, but %d in the array",
                     (int64_t)(at + i - margin_of(files)), files->name, unit[i],
                     files->image[at + i]);
}

static void compare_drive(const mix_files *files) {
    uint8_t *found = test_malloc(image_bytes(files));
    media_read(files->name, files->base, found, image_bytes(files));
    compare_unit(files, found, 0, image_bytes(files));
    test_free(found);
}

static void compare_member(const mix_files *files, uint64_t member) {
    int file = open(files->paths[member], O_RDONLY);
    assert_true(file >= 0);
    uint8_t unit[UNIT];
    for (uint64_t at = member * UNIT; at < image_bytes(files);
         at += (uint64_t)files->count * UNIT) {
        size_t bytes = unit_bytes(files, at);
        assert_int_equal(read(file, unit, bytes), bytes);
        compare_unit(files, unit, at, bytes);
    }
    assert_int_equal(read(file, unit, 1), 0);
    close(file);
}

void mix_files_compare(const mix_files *files) {
    if (!files->count)
        compare_drive(files);
    for (uint32_t member = 0; member < files->count; ++member)
        compare_member(files, member);
}

void mix_files_remove(mix_files *files) {
    for (uint32_t member = 0; member < files->count; ++member)
        remove(files->paths[member]);
    free(files->image);
    *files = (mix_files){0};
}
