/* Creating share tables. The device's side is in impl/share.h. */
#include "headrace/share.h"

#include "context/context.h"

enum {
    LARGEST_CAPACITY = 1 << 26,
    /* Sets are a quarter full at capacity. With random ranges, about one in a million overflows. */
    RANGES_PER_SET = HR_SHARE_WAYS / 4
};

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
    void *memory = NULL;
    status = hr_alloc_headed(context, &header, sizeof header,
                             header.set_count * sizeof(hr_share_set), &memory);
    if (!status)
        *table = memory;
    return status;
}
