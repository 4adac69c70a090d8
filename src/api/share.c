/* Creating share tables, and clearing them of a store that closes. The device's side is in
 * impl/calls/share.h. */
#include "headrace/share.h"

#include <stdlib.h>

#include "api/api.h"

enum {
    LARGEST_CAPACITY = 1 << 26,
    /* Sets are a quarter full at capacity. With random ranges, about one in a million overflows. */
    RANGES_PER_SET = HR_SHARE_WAYS / 4,
    SEARCHED_SETS = 1024 /* at a time */
};

typedef struct hr_share_record {
    struct hr_share_record *next;
    hr_share_table *table;
    uint32_t set_count;
} hr_share_record;

int hr_share_create(hr_context *context, uint32_t capacity, uint32_t unit_bytes,
                    hr_share_table **table) {
    int status = hr_context_usable(context, __func__);
    if (status)
        return status;
    if (!table || !unit_bytes)
        return hr_set_error(-EINVAL, "hr_share_create: %s", table ? "the unit is 0" : "NULL place");
    if (!capacity || capacity > LARGEST_CAPACITY)
        return hr_set_error(-EINVAL, "hr_share_create: the capacity is not from 1 to 2^26");
    hr_share_table header = {.context = context->control,
                             .set_count = (capacity + RANGES_PER_SET - 1) / RANGES_PER_SET,
                             .unit_bytes = unit_bytes};
    hr_share_record *record = malloc(sizeof *record);
    if (!record)
        return hr_set_error(-ENOMEM, "no memory for a share table");
    void *memory = NULL;
    status = hr_alloc_headed(context, &header, sizeof header,
                             header.set_count * sizeof(hr_share_set), &memory);
    if (status) {
        free(record);
        return status;
    }
    pthread_mutex_lock(&context->sharing);
    *record = (hr_share_record){context->share_tables, memory, header.set_count};
    context->share_tables = record;
    pthread_mutex_unlock(&context->sharing);
    *table = memory;
    return 0;
}

void hr_share_forget(hr_context *context, const void *memory) {
    pthread_mutex_lock(&context->sharing);
    for (hr_share_record **link = &context->share_tables, *record; (record = *link);) {
        if (memory && record->table != memory) {
            link = &record->next;
        } else {
            *link = record->next;
            free(record);
        }
    }
    pthread_mutex_unlock(&context->sharing);
}

/* `copy` has room for the `count` sets that are searched. */
static int evict_from(hr_store *store, hr_share_set *sets, size_t count, hr_share_set *copy,
                      unsigned *modified) {
    hr_context *context = store->context;
    void *stream = context->device.side_stream;
    int status = hr_memcpy(context, copy, sets, count * sizeof *sets, stream);
    for (size_t i = 0; i < count * HR_SHARE_WAYS && !status; ++i) {
        const hr_share_entry *entry = &copy[i / HR_SHARE_WAYS].entries[i % HR_SHARE_WAYS];
        if (!(entry->word & HR_ENTRY_LIVE) || entry->store != hr_store_on_device(store))
            continue;
        *modified += (entry->word & HR_ENTRY_DIRTY) != 0;
        /* The next store in this one's place would otherwise be served these bytes. */
        uint64_t freed = (hr_entry_generation(entry->word) + 1ULL) << HR_ENTRY_GENERATION_SHIFT;
        status = hr_memcpy(context, &sets[i / HR_SHARE_WAYS].entries[i % HR_SHARE_WAYS].word,
                           &freed, sizeof freed, stream);
    }
    return status;
}

int hr_share_evict(hr_store *store) {
    hr_context *context = store->context;
    unsigned modified = 0;
    pthread_mutex_lock(&context->sharing);
    hr_share_set *copy = context->share_tables ? malloc(SEARCHED_SETS * sizeof *copy) : NULL;
    int status = 0;
    for (const hr_share_record *record = context->share_tables; record && !status;
         record = record->next)
        for (uint32_t first = 0; first < record->set_count && !status; first += SEARCHED_SETS)
            status = copy ? evict_from(store, (hr_share_set *)(record->table + 1) + first,
                                       hr_smaller(record->set_count - first, SEARCHED_SETS), copy,
                                       &modified)
                          : hr_set_error(-ENOMEM, "no memory to search the share tables");
    pthread_mutex_unlock(&context->sharing);
    free(copy);
    if (status || !modified)
        return status;
    return hr_set_error(-EBUSY,
                        "%s: the changes to %u shared ranges are lost, as they were still held",
                        store->name, modified);
}
