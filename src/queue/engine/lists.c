#include "queue/engine/lists.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/trace.h"

enum {
    /* A thread takes lists until it has this much. Fewer rows would leave too few cache misses to
     * overlap, and more would leave a small batch to one thread. */
    ENOUGH_ROWS = 192,
    ENOUGH_BYTES = 28 << 10,
    CACHE_LINE = 64,
    DETACH_WAIT = HR_SECOND /* An idle thread may be faulting in memory for the row tier. */
};

_Static_assert((int)HR_LIST_PAYLOAD == (int)HR_RAM_LONGEST_ROW, "an entry is a row");
_Static_assert((int)HR_LIST_UNIT == (int)HR_COPIER_UNIT, "no two entries share a unit");

typedef struct attachment {
    _Atomic(const hr_namespace *) space;
    atomic_uint users;
} attachment;

struct hr_lists {
    hr_channels shared;
    uint32_t store_count;
    atomic_uint attached;
    attachment stores[];
};

typedef struct taken_list {
    hr_channel *channel;
    uint32_t header;
    uint32_t first_row;
} taken_list;

typedef struct taken {
    taken_list lists[ENOUGH_ROWS];
    hr_ram_row rows[ENOUGH_ROWS + HR_LIST_ENTRIES];
    uint32_t count;
    uint32_t row_count;
    uint32_t bytes;
} taken;

hr_lists *hr_lists_create(const hr_channels *channels, uint32_t store_count) {
    hr_lists *lists = calloc(1, sizeof *lists + store_count * sizeof(attachment));
    if (lists) {
        lists->shared = *channels;
        lists->store_count = store_count;
    }
    return lists;
}

void hr_lists_free(hr_lists *lists) {
    free(lists);
}

void hr_lists_attach(hr_lists *lists, uint32_t store, const hr_namespace *space) {
    if (!atomic_exchange(&lists->stores[store].space, space))
        atomic_fetch_add_explicit(&lists->attached, 1, memory_order_relaxed);
}

/* A user counts itself and then loads the pointer, and this does the opposite. All four accesses
 * are sequentially consistent, so either the user finds NULL or this finds the user. */
bool hr_lists_detach(hr_lists *lists, uint32_t store) {
    if (atomic_exchange(&lists->stores[store].space, NULL))
        atomic_fetch_sub_explicit(&lists->attached, 1, memory_order_relaxed);
    for (uint64_t deadline = hr_now() + DETACH_WAIT; atomic_load(&lists->stores[store].users);)
        if (!hr_sleep_before(deadline, HR_MICROSECOND))
            return false;
    return true;
}

/* Adds a channel's list to the batch, unless another thread has, or it has not all arrived. */
static void take(const hr_channels *shared, uint32_t index, taken *batch) {
    hr_channel *channel = &shared->channels[index];
    for (size_t at = 0; at < sizeof *channel; at += CACHE_LINE)
        __builtin_prefetch((const char *)channel + at, 1);
    /* Pairs with list_post(), and with the release below. */
    uint32_t header = hr_atomic_swap32(&shared->headers[index], 0, HR_ACQUIRE);
    uint32_t count = (uint32_t)hr_smaller(header & HR_HEADER_COUNT_MASK, HR_LIST_ENTRIES);
    size_t stride =
        (size_t)(header >> HR_HEADER_STRIDE_SHIFT & HR_HEADER_STRIDE_MASK) * HR_LIST_UNIT;
    for (uint32_t i = 0; i < count; ++i) {
        uint64_t entry = hr_atomic_load64(&channel->entries[i], HR_RELAXED);
        if (!entry) {
            hr_host_store32(&shared->headers[index], header, HR_RELEASE);
            return;
        }
        batch->rows[batch->row_count + i] =
            (hr_ram_row){entry >> HR_ENTRY_OFFSET_SHIFT,
                         shared->staging + (size_t)index * HR_LIST_BYTES + i * stride +
                             (entry >> HR_ENTRY_SKEW_SHIFT) % HR_LIST_UNIT,
                         (uint32_t)entry & HR_ENTRY_BYTES_MASK, false};
    }
    if (!count)
        return;
    for (uint32_t i = 0; i < count; ++i)
        hr_host_store64(&channel->entries[i], 0, HR_RELAXED);
    batch->lists[batch->count++] = (taken_list){channel, header, batch->row_count};
    batch->row_count += count;
    batch->bytes += (uint32_t)(count * stride);
}

/* Returns true if it stopped at a list that it had no room for. */
static bool take_line(const hr_channels *shared, uint32_t line, uint32_t first, taken *batch) {
    const uint32_t *headers = &shared->headers[(size_t)line * HR_HEADERS_PER_LINE];
    uint32_t any = 0;
    for (uint32_t i = 0; i < HR_HEADERS_PER_LINE; ++i)
        any |= hr_host_load32(&headers[i], HR_RELAXED);
    for (uint32_t i = 0; any && i < HR_HEADERS_PER_LINE; ++i) {
        uint32_t place = (first + i) % HR_HEADERS_PER_LINE;
        if (!hr_host_load32(&headers[place], HR_RELAXED))
            continue;
        if (batch->row_count >= ENOUGH_ROWS || batch->bytes >= ENOUGH_BYTES)
            return true;
        take(shared, line * HR_HEADERS_PER_LINE + place, batch);
    }
    return false;
}

/* The same for every `step`-th line from `first`. It starts somewhere else each time, or the last
 * channels would always come last. */
static bool take_lines(const hr_channels *shared, hr_list_reader *reader, uint32_t first,
                       uint32_t step, taken *batch) {
    uint32_t lines = shared->count / HR_HEADERS_PER_LINE;
    uint32_t count = first < lines ? (lines - first + step - 1) / step : 0;
    uint32_t start = (reader->rounds++ + reader->number) * 0x9E3779B1U >> 16;
    for (uint32_t i = 0; i < count; ++i)
        if (take_line(shared, first + (start + i) % count * step, start / count, batch))
            return true;
    return false;
}

static uint32_t number_of(const hr_channel *channel) {
    return ((uint32_t)(hr_atomic_load64(&channel->reply, HR_RELAXED) >> 32) + 1) &
           HR_LIST_NUMBER_MASK;
}

/* The host's half of list_cancel(). */
static bool begin_writes(hr_channel *channel) {
    uint32_t number = number_of(channel);
    hr_host_store32(&channel->started, number, HR_RELAXED);
    hr_host_fence();
    return hr_host_load32(&channel->cancelled, HR_RELAXED) != number;
}

static void write_rows(const hr_namespace *space, hr_ram_row *rows, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i)
        if (!hr_namespace_may_write(space, rows[i].offset, rows[i].bytes))
            return;
    hr_ram_write_rows(space->ram, rows, count);
}

static void reply(const taken_list *list, const hr_ram_row *rows) {
    uint64_t word = (uint64_t)number_of(list->channel) << 32;
    for (uint32_t i = 0; i < (list->header & HR_HEADER_COUNT_MASK); ++i)
        word |= (uint64_t)rows[list->first_row + i].served << i;
    hr_host_store64(&list->channel->reply, word, HR_RELEASE); /* for list_await() */
}

static bool read_together(const taken_list *a, const taken_list *b) {
    return !((a->header | b->header) & HR_HEADER_WRITES) &&
           a->header >> HR_HEADER_STORE_SHIFT == b->header >> HR_HEADER_STORE_SHIFT;
}

/* Answers the list `first`, with those after it that read the same store. Returns the next. */
static uint32_t answer(hr_lists *lists, hr_list_reader *reader, hr_executor *executor, taken *batch,
                       uint32_t first) {
    const taken_list *list = &batch->lists[first];
    uint32_t end = first + 1;
    while (end < batch->count && read_together(list, &batch->lists[end]))
        ++end;
    hr_ram_row *rows = &batch->rows[list->first_row];
    uint32_t count =
        (end < batch->count ? batch->lists[end].first_row : batch->row_count) - list->first_row;
    uint32_t index = (list->header >> HR_HEADER_STORE_SHIFT) % lists->store_count;
    attachment *store = &lists->stores[index];
    if (list->header & HR_HEADER_WRITES)
        reader->written = index + 1;
    atomic_fetch_add(&store->users, 1);
    const hr_namespace *space = atomic_load(&store->space);
    if (space && !(list->header & HR_HEADER_WRITES))
        hr_ram_read_rows(space->ram, rows, count, &reader->copier, executor);
    else if (space && begin_writes(list->channel))
        write_rows(space, rows, count);
    for (; first < end; ++first)
        reply(&batch->lists[first], batch->rows);
    atomic_fetch_sub(&store->users, 1);
    return end;
}

static void prepare_writes(hr_lists *lists, hr_list_reader *reader) {
    attachment *store = &lists->stores[reader->written - 1];
    atomic_fetch_add(&store->users, 1);
    const hr_namespace *space = atomic_load(&store->space);
    if (!space || !hr_ram_prepare_writes(space->ram))
        reader->written = 0;
    atomic_fetch_sub(&store->users, 1);
}

uint32_t hr_lists_serve(hr_lists *lists, hr_list_reader *reader, hr_executor *executor,
                        void (*busy)(void *argument), void *argument) {
    if (!atomic_load_explicit(&lists->attached, memory_order_relaxed))
        return 0;
    taken batch; /* not cleared, as it is large and this runs in a tight loop */
    batch.count = batch.row_count = batch.bytes = 0;
    /* Threads that all took from the same lines would spend a third of their time on that. */
    if (take_lines(&lists->shared, reader, reader->number, reader->threads, &batch) ||
        (!batch.count && take_lines(&lists->shared, reader, 0, 1, &batch)))
        busy(argument);
    if (!batch.count && reader->written)
        prepare_writes(lists, reader);
    if (!batch.count)
        return 0;
    hr_trace_begin("headrace: serve rows from RAM");
    for (uint32_t next = 0; next < batch.count;)
        next = answer(lists, reader, executor, &batch, next);
    hr_trace_end();
    return batch.count;
}
