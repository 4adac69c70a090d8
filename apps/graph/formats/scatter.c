#include "apps/graph/formats/scatter.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "headrace/headrace.h"

static size_t value_bytes(const scatter *array) {
    return array->words * sizeof(uint32_t);
}

static size_t record_bytes(const scatter *array) {
    return value_bytes(array) + sizeof(uint32_t);
}

static void copy_value(const scatter *array, uint32_t *to, const uint32_t *from) {
    for (size_t i = 0; i < array->words; ++i)
        to[i] = from[i];
}

int scatter_start(scatter *array, const temporary *file, uint64_t count, size_t words,
                  uint64_t memory_bytes) {
    static const char purpose[] = "sorting the edges";
    /* Half of the memory is the window, and half is the buckets' buffers and counts. */
    uint64_t half = memory_bytes / 2;
    uint64_t window_values = MIN(half / (words * sizeof *array->window), UINT32_MAX);
    uint64_t windows = window_values ? (count + window_values - 1) / window_values : UINT64_MAX;
    *array = (scatter){.file = file,
                       .count = count,
                       .words = words,
                       .window_values = window_values,
                       .window_count = windows};
    if (windows > 1) {
        if (half / windows < sizeof *array->arrived + record_bytes(array))
            return hr_set_error(-ENOMEM,
                                "%" PRIu64 " bytes of memory are too few to sort %" PRIu64 " edges",
                                memory_bytes, count);
        array->buffer_records = (half / windows - sizeof *array->arrived) / record_bytes(array);
        if (!(array->buffers =
                  allocate(windows * array->buffer_records, record_bytes(array), purpose)) ||
            !(array->arrived = allocate(windows, sizeof *array->arrived, purpose)))
            return -ENOMEM;
    }
    array->window = allocate(MIN(window_values, count), value_bytes(array), purpose);
    return array->window ? 0 : -ENOMEM;
}

static uint64_t values_in(const scatter *array, uint64_t window) {
    return MIN(array->window_values, array->count - window * array->window_values);
}

static uint64_t record_offset(const scatter *array, uint64_t bucket, uint64_t index) {
    return (bucket * array->window_values + index) * record_bytes(array);
}

int scatter_put(scatter *array, uint64_t position, const uint32_t *value) {
    if (!array->buffers) {
        copy_value(array, array->window + position * array->words, value);
        return 0;
    }
    uint64_t bucket = position / array->window_values;
    uint32_t *buffer = array->buffers + bucket * array->buffer_records * (array->words + 1);
    uint64_t held = array->arrived[bucket]++ % array->buffer_records;
    uint32_t *record = buffer + held++ * (array->words + 1);
    record[0] = (uint32_t)(position % array->window_values);
    copy_value(array, record + 1, value);
    uint64_t arrived = array->arrived[bucket];
    if (held < array->buffer_records && arrived < values_in(array, bucket))
        return 0;
    return temporary_write(array->file, record_offset(array, bucket, arrived - held), buffer,
                           held * record_bytes(array));
}

/* Every buffer has been written out by now, so together they serve for reading. */
static int load_window(scatter *array, uint64_t bucket) {
    uint64_t total = values_in(array, bucket);
    uint64_t room = array->window_count * array->buffer_records;
    for (uint64_t done = 0; done < total; done += room) {
        uint64_t count = MIN(room, total - done);
        int status = temporary_read(array->file, record_offset(array, bucket, done), array->buffers,
                                    count * record_bytes(array));
        if (status)
            return status;
        const uint32_t *record = array->buffers;
        for (uint64_t i = 0; i < count; ++i, record += array->words + 1)
            copy_value(array, array->window + record[0] * array->words, record + 1);
    }
    return 0;
}

int scatter_finish(scatter *array) {
    const size_t bytes = value_bytes(array);
    /* A value is smaller than a record, so a window overwrites only buckets that have been read. */
    for (uint64_t i = 0; i < array->window_count; ++i) {
        int status = array->buffers ? load_window(array, i) : 0;
        if (status || (status = temporary_write(array->file, i * array->window_values * bytes,
                                                array->window, values_in(array, i) * bytes)))
            return status;
    }
    return temporary_truncate(array->file, array->count * bytes);
}

void scatter_free(scatter *array) {
    free(array->window);
    free(array->buffers);
    free(array->arrived);
    *array = (scatter){0};
}
