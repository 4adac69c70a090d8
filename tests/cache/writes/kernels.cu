#include "cache/writes/perform.h"
#include "support/pattern.h"

HR_KERNEL(run_steps, step_arguments) {
    perform_all(arguments, thread);
}

HR_KERNEL(run_teams, team_arguments) {
    uint32_t size = arguments.blocks ? hr_block_size() : (uint32_t)HR_WARP_SIZE;
    for (uint64_t i = thread.index / size; i < arguments.count; i += thread.count / size) {
        const step *now = &arguments.steps[i];
        int status = arguments.blocks ? hr_block_transfer(now->view, now->operation, now->range)
                                      : hr_warp_transfer(now->view, now->operation, now->range);
        if (status != arguments.expected)
            hr_host_store32(arguments.surprised, 1, HR_RELAXED);
    }
}

HR_KERNEL(add_atomically, add_arguments) {
    for (uint64_t i = thread.index; i < arguments.items; i += thread.count) {
        uint64_t offset = pattern_word(i) % arguments.counters * sizeof(uint32_t);
        hr_span span = hr_span_writable(arguments.view, offset, sizeof(uint32_t));
        HR_EACH_SPAN (span) {
            hr_atomic_bump32((uint32_t *)span.data, (uint32_t)i + 1, HR_RELAXED);
        }
    }
}

#define COUNT_FIELD(suffix, type) ++fields;

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type */
#define STORE_FIELD(suffix, type)                                                                  \
    {                                                                                              \
        type loaded = 0;                                                                           \
        hr_store_##suffix(arguments.view, offset / sizeof(type), (type)(i % FIELD_VALUES));        \
        hr_load_##suffix(arguments.view, offset / sizeof(type), &loaded);                          \
        if (loaded != (type)(i % FIELD_VALUES))                                                    \
            hr_host_store32(arguments.wrong, 1, HR_RELAXED);                                       \
        offset += FIELD_BYTES;                                                                     \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

HR_KERNEL(store_elements, element_arguments) {
    uint64_t fields = 0;
    HR_ELEMENT_TYPES(COUNT_FIELD)
    for (uint64_t i = thread.index; i < arguments.records; i += thread.count) {
        uint64_t offset = i * fields * FIELD_BYTES;
        HR_ELEMENT_TYPES(STORE_FIELD)
    }
}
