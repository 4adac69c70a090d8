#include "api/hazards/rig.h"

#include <string.h>

#include "headrace/rows.h"

test_store subject;

hr_options user_options(void) {
    hr_options options = test_options();
    options.cache_bytes = 8ULL * ROW;
    options.pinned_bytes = 4ULL * MIB;
    options.cpu_threads = options.engine_threads = options.queue_count = 2;
    options.queue_depth = 8;
    return options;
}

int user_begin(user *self, hr_options options) {
    hr_transfer_options pool = {sizeof pool, 1, 2, ROW, HR_OFF, HR_AUTO};
    *self = (user){0};
    int status = hr_create(&options, &self->context);
    if (status || (status = hr_transfer_configure(self->context, &pool)) ||
        (status = hr_alloc(self->context, HR_MEMORY_PINNED, STORE_BYTES, (void **)&self->buffer)) ||
        (status = hr_alloc(self->context, HR_MEMORY_PINNED, ROWS * sizeof *self->ids,
                           (void **)&self->ids)))
        return status;
    for (int32_t i = 0; i < ROWS; ++i)
        self->ids[i] = i;
    return 0;
}

user user_of_subject(unsigned flags, const char *simulated) {
    user made;
    assert_ok(user_begin(&made, user_options()));
    assert_ok(store_open(&subject, made.context, flags, ROW, simulated, &made.store));
    return made;
}

int user_end(user *self) {
    if (!self->context)
        return 0;
    int closed = hr_close(self->store);
    hr_free(self->context, self->buffer);
    hr_free(self->context, self->ids);
    int destroyed = hr_destroy(self->context);
    return closed ? closed : destroyed;
}

int user_start(const user *self, route way, bool writes, uint32_t first, uint32_t count,
               hr_transfer_ticket *ticket) {
    uint64_t offset = (uint64_t)first * ROW;
    hr_extent extent = {self->store, offset, (uint64_t)count * ROW, self->buffer + offset};
    unsigned direction = writes ? HR_TRANSFER_WRITE : HR_TRANSFER_READ;
    hr_rows table = {self->store, ROW};
    hr_ids ids = {self->ids + first, count, HR_TYPE_I32, 0};
    *ticket = 0;
    if (way == BY_TRANSFER)
        return hr_transfer_start(self->context, &extent, 1, direction, NULL, ticket, NULL);
    if (way == BY_STREAM)
        return hr_transfer_enqueue(self->context, &extent, 1, direction, NULL, NULL);
    return writes ? hr_rows_scatter(table, ids, extent.buffer, NULL)
                  : hr_rows_gather(table, ids, extent.buffer, NULL);
}

static int move(const user *self, route way, bool writes, uint32_t count) {
    hr_transfer_ticket ticket = 0;
    int status = user_start(self, way, writes, 0, count, &ticket);
    if (status)
        return status;
    status = hr_transfer_wait(self->context, ticket);
    int met = hr_sync(self->context, NULL);
    return status ? status : met;
}

int user_read(const user *self, route way, uint32_t count) {
    memset(self->buffer, UNTOUCHED, (size_t)count * ROW);
    return move(self, way, false, count);
}

int user_write(const user *self, route way, uint32_t count) {
    return move(self, way, true, count);
}

bool user_has_pattern(const user *self, uint32_t first, uint32_t count) {
    uint8_t row[ROW];
    for (uint64_t i = first; i < first + count; ++i) {
        pattern_fill(row, i * ROW, ROW);
        if (memcmp(row, self->buffer + i * ROW, ROW) != 0)
            return false;
    }
    return true;
}

void assert_user_reads(const user *self, route way, uint32_t count) {
    assert_ok(user_read(self, way, count));
    assert_true(user_has_pattern(self, 0, count));
}
