#include "support/rig.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "headrace/rows.h"

enum {
    MAX_BUFFERS = 1024,
    HUNG_SECONDS_ON_GPU = 20
};

static struct {
    hr_context *context;
    void *memory;
} buffers[MAX_BUFFERS];
static size_t buffer_count;

hr_context *test_create_within(hr_options *options, uint64_t spare) {
    hr_context *context = test_create(options);
    if (!spare)
        return context;
    options->gpu_bytes = test_stats(context).gpu_bytes + spare;
    assert_ok(hr_destroy(context));
    return test_create(options);
}

hr_store *test_open_behind(hr_context *context, const char *simulated, const char *path,
                           unsigned flags, uint32_t line_bytes) {
    return test_open(context, simulated ? test_simulated(simulated, path) : path, flags,
                     line_bytes);
}

void *test_buffer(hr_context *context, hr_memory kind, size_t bytes) {
    return test_keep(context, test_alloc(context, kind, bytes));
}

void *test_keep(hr_context *context, void *memory) {
    assert_true(buffer_count < MAX_BUFFERS);
    buffers[buffer_count].context = context;
    return buffers[buffer_count++].memory = memory;
}

size_t test_buffer_count(const hr_context *context) {
    size_t count = 0;
    for (size_t i = 0; i < buffer_count; ++i)
        count += buffers[i].context == context;
    return count;
}

void test_free_buffers(hr_context *context, size_t kept) {
    size_t left = 0, seen = 0;
    for (size_t i = 0; i < buffer_count; ++i)
        if (buffers[i].context == context && ++seen > kept)
            hr_free(context, buffers[i].memory);
        else
            buffers[left++] = buffers[i];
    buffer_count = left;
}

int test_destroy(hr_context *context) {
    test_free_buffers(context, 0);
    return hr_destroy(context);
}

void *test_gather_start(hr_context *context, hr_store *store, uint64_t bytes) {
    int64_t *first = test_alloc(context, HR_MEMORY_PINNED, 256 + bytes);
    char *found = (char *)first + 256;
    assert_ok(
        hr_rows_gather((hr_rows){store, bytes}, (hr_ids){first, 1, HR_TYPE_I64, 0}, found, NULL));
    assert_ok(hr_sync(context, NULL));
    void *copy = memcpy(malloc(bytes), found, bytes);
    hr_free(context, first);
    return copy;
}

void test_expect_no_hang(uint32_t seconds) {
    alarm((unsigned)test_scale(seconds, HUNG_SECONDS_ON_GPU));
}
