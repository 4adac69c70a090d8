#include "queue/nvme/rig.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_AREAS = 6,
    MAX_CALLS = 16384,
    BLOCK_THREADS = 96,
    HUNG_SECONDS = 200
};

static struct {
    hr_context *context;
    area areas[MAX_AREAS];
    uint32_t area_count;
    call_list list;
    area *owners[MAX_CALLS];
    bool ran;
    uint64_t dice;
} rig;

int rig_set_up(void **state) {
    (void)state;
    test_expect_no_hang(HUNG_SECONDS);
    fake_restore();
    return 0;
}

/* Gives hr_destroy()'s status. */
static int destroy_context(void) {
    if (!rig.context)
        return 0;
    hr_drain(rig.context, NULL);
    for (area *self = rig.areas; self < rig.areas + rig.area_count; ++self) {
        self->buffer = NULL;
        self->store = NULL;
    }
    rig.list = (call_list){NULL, 0};
    int status = test_destroy(rig.context);
    rig.context = NULL;
    return status;
}

void rig_destroy_context(void) {
    assert_ok(destroy_context());
}

int rig_tear_down(void **state) {
    (void)state;
    int status = destroy_context();
    while (rig.area_count)
        free(rig.areas[--rig.area_count].image);
    alarm(0);
    if (status)
        print_error("%s\n", hr_last_error());
    return status || fake_drives[0].violations || fake_drives[1].violations;
}

hr_context *rig_context(const hr_options *options) {
    if (!rig.context) {
        rig.context = test_create(options);
        rig.list.calls = test_buffer(rig.context, HR_MEMORY_PINNED, MAX_CALLS * sizeof(call));
    }
    return rig.context;
}

static area *add_area(const char *name, hr_store_options options, uint64_t first_word) {
    assert_true(rig.area_count < MAX_AREAS);
    area *self = &rig.areas[rig.area_count++];
    uint64_t bytes = ((options.offset + options.length) / MEDIA_ALIGNMENT + 1) * MEDIA_ALIGNMENT;
    *self = (area){.options = options, .image = malloc(bytes), .image_bytes = bytes};
    assert_non_null(self->image);
    snprintf(self->name, sizeof self->name, "%s", name);
    self->model = self->image + options.offset;
    pattern_fill(self->image, first_word * sizeof first_word, bytes);
    return self;
}

area *area_create(const char *name, uint32_t line_bytes, uint64_t offset, uint64_t length) {
    hr_store_options options = {sizeof options, line_bytes, offset, length};
    area *self = add_area(name, options, pattern_word(rig.dice++) >> 8);
    media_write(name, 0, self->image, self->image_bytes);
    return self;
}

area *area_of_pattern(const char *name, uint32_t line_bytes, uint64_t length) {
    area *self =
        add_area(name, (hr_store_options){sizeof(hr_store_options), line_bytes, 0, length}, 0);
    self->image_bytes = 0;
    return self;
}

area *area_open(area *self, unsigned flags) {
    self->store = media_open(rig_context(NULL), self->name, flags, &self->options);
    if (!self->buffer)
        self->buffer = test_buffer(rig.context, HR_MEMORY_PINNED, self->options.length);
    return self;
}

void area_close(area *self) {
    assert_ok(hr_close(self->store));
    self->store = NULL;
}

call *rig_add(area *self, verb what, uint64_t offset, uint64_t bytes) {
    rig.list.count = rig.ran ? 0 : rig.list.count;
    rig.ran = false;
    assert_true(rig.list.count < MAX_CALLS);
    uint8_t *buffer = self->buffer + offset;
    if (what == WRITE || what == WRITE_THROUGH) {
        pattern_fill(buffer, (pattern_word(rig.dice++) >> 8) * sizeof(uint64_t), bytes);
        memcpy(self->model + offset, buffer, bytes);
    } else if (what != PREFETCH) {
        memset(buffer, 0, bytes);
    }
    rig.owners[rig.list.count] = self;
    call *added = &rig.list.calls[rig.list.count++];
    *added = (call){hr_view_of(self->store), offset, bytes, buffer, what, 1};
    return added;
}

void rig_cover(area *self, verb what, uint64_t longest, uint32_t gap) {
    for (uint64_t at = 0, bytes = 0; at < self->options.length; at += bytes) {
        uint64_t dice = pattern_word(rig.dice++);
        bytes = 1 + dice % longest;
        bytes = bytes < self->options.length - at ? bytes : self->options.length - at;
        if (!gap || (dice >> 32) % gap)
            rig_add(self, what, at, bytes);
    }
}

int rig_run(void) {
    int status = test_run(rig.context, &make_calls, rig.list.count, BLOCK_THREADS, &rig.list);
    rig.ran = true;
    for (uint64_t i = 0; i < rig.list.count; ++i) {
        const call *made = &rig.list.calls[i];
        assert_true(made->status <= 0 && (status || !made->status));
        if (made->what <= READ_UNCACHED && !made->status &&
            memcmp(made->buffer, rig.owners[i]->model + made->offset, made->bytes))
            fail_msg("%s gave wrong data for %" PRIu64 " bytes at %" PRIu64, rig.owners[i]->name,
                     made->bytes, made->offset);
    }
    return status;
}

int rig_do(area *self, verb what, uint64_t offset, uint64_t bytes) {
    const call *made = rig_add(self, what, offset, bytes);
    int status = rig_run();
    assert_int_equal(made->status, status);
    return status;
}

uint64_t rig_count(int status) {
    uint64_t count = 0;
    for (uint64_t i = 0; i < rig.list.count; ++i)
        count += rig.list.calls[i].status == status;
    return count;
}

void rig_compare(void) {
    rig_destroy_context();
    for (const area *self = rig.areas; self < rig.areas + rig.area_count; ++self) {
        if (!self->image_bytes)
            continue;
        uint8_t *found = malloc(self->image_bytes);
        assert_non_null(found);
        media_read(self->name, 0, found, self->image_bytes);
        uint64_t at = memcmp(found, self->image, self->image_bytes) ? 0 : self->image_bytes;
        while (at < self->image_bytes && found[at] == self->image[at])
            ++at;
        free(found);
        if (at < self->image_bytes)
            fail_msg("byte %" PRIu64 " of %s is wrong", at, self->name);
    }
}
