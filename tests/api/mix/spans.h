/* The mix's calls that work in place: in the cache's lines, or in a shared buffer. */
#ifndef TESTS_API_MIX_SPANS_H
#define TESTS_API_MIX_SPANS_H

#include "api/mix/actor.h"

#define ELEMENT_NUMBER(suffix, type) ELEMENT_##suffix,
enum {
    HR_ELEMENT_TYPES(ELEMENT_NUMBER) ELEMENT_TYPES
};

enum {
    EARLY_EXIT_RARITY = 8,
    MAX_COUNTERS_AT_ONCE = 4
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type */
#define DEFINE_ELEMENT_CALL(suffix, type)                                                          \
    HR_OUTLINE void call_element_##suffix(actor *self, uint64_t offset, const part *chosen) {      \
        uint64_t index = (offset + sizeof(type) - 1) / sizeof(type);                               \
        uint8_t *array = chosen->array + (index * sizeof(type) - chosen->range.offset);            \
        type value = 0;                                                                            \
        if (chosen->writes)                                                                        \
            invent_bytes(self, &value, array, sizeof value);                                       \
        int status = chosen->writes ? hr_store_##suffix(chosen->view, index, value)                \
                                    : hr_load_##suffix(chosen->view, index, &value);               \
        expect(self, MIX_WRONG_STATUS, index * sizeof value, status, 0);                           \
        expect_bytes(self, index * sizeof value, &value, array, sizeof value);                     \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

HR_ELEMENT_TYPES(DEFINE_ELEMENT_CALL)

#define ELEMENT_CASE(suffix, type)                                                                 \
    case ELEMENT_##suffix:                                                                         \
        call_element_##suffix(self, offset, &chosen);                                              \
        break;

HR_OUTLINE void call_element(actor *self, bool writes) {
    /* So many bytes hold an aligned element of any type. */
    const uint64_t room = 2 * sizeof(uint64_t) - 1;
    uint32_t type = roll(&self->style, ELEMENT_TYPES);
    uint64_t style = self->style;
    part chosen;
    do {
        self->style = style;
        chosen = pick_part(self, writes, self->mix->region_bytes);
    } while (chosen.range.bytes < room);
    uint64_t offset = chosen.range.offset + roll(&self->dice, chosen.range.bytes - room + 1);
    switch (type) { HR_ELEMENT_TYPES(ELEMENT_CASE) }
}

/* Reads or rewrites a range piece by piece, and sometimes leaves the loop early. */
HR_OUTLINE void call_span(actor *self, bool writes) {
    part chosen = pick_part(self, writes, self->mix->region_bytes);
    uint64_t offset = chosen.range.offset;
    uint64_t end = offset + chosen.range.bytes;
    uint32_t line_bytes = hr_line_bytes(chosen.view);
    hr_span span = writes ? hr_span_writable(chosen.view, offset, chosen.range.bytes)
                          : hr_span_of(chosen.view, offset, chosen.range.bytes);
    HR_EACH_SPAN (span) {
        uint64_t bytes = hr_smaller(end - offset, line_bytes - offset % line_bytes);
        if (span.offset != offset || span.bytes != bytes ||
            ((uintptr_t)span.data - offset) % (1U << hr_first(line_bytes | WIDEST_ALIGNMENT))) {
            report(self, MIX_WRONG_SPAN, span.offset, span.bytes, (int64_t)bytes);
            return;
        }
        uint8_t *array = chosen.array + (offset - chosen.range.offset);
        expect_bytes(self, offset, span.data, array, bytes);
        if (writes)
            invent_bytes(self, span.data, array, bytes);
        offset += bytes;
        if (one_in(&self->dice, EARLY_EXIT_RARITY))
            return;
        if (one_in(&self->dice, EARLY_EXIT_RARITY)) {
            end = offset;
            break;
        }
    }
    expect(self, MIX_WRONG_STATUS, offset, span.status, 0);
    expect(self, MIX_WRONG_SPAN, offset, (int64_t)offset, (int64_t)end);
}

/* A lost addition shows when the file is compared with the array. */
HR_INLINE void add_to_counters(actor *self, void *data, uint64_t offset, uint32_t bytes) {
    uint32_t *array = (uint32_t *)(self->mix->work_array + offset);
    for (uint32_t i = 0; i < bytes / sizeof(uint32_t); ++i) {
        uint32_t amount = 1 + roll(&self->dice, ~0U);
        hr_atomic_bump32((uint32_t *)data + i, amount, HR_RELAXED);
        hr_atomic_bump32(array + i, amount, HR_RELAXED);
    }
}

HR_OUTLINE void call_atomics(actor *self) {
    uint32_t count = 1 + roll(&self->dice, MAX_COUNTERS_AT_ONCE);
    uint64_t first = roll(&self->dice, MIX_COUNTERS - count + 1);
    hr_span span =
        hr_span_writable(self->mix->work, first * sizeof(uint32_t), count * sizeof(uint32_t));
    HR_EACH_SPAN (span) {
        add_to_counters(self, span.data, span.offset, span.bytes);
    }
    expect(self, MIX_WRONG_STATUS, first * sizeof(uint32_t), span.status, 0);
}

/* Odd rows hold counters, and even rows never change. */
HR_OUTLINE void call_share(actor *self) {
    const mix_arguments *mix = self->mix;
    uint64_t common = self->style++;
    uint64_t row = roll(one_in(&self->dice, 2) ? &common : &self->dice, mix->row_count);
    uint64_t offset = mix->rows_offset + row * MIX_ROW_BYTES;
    hr_shared shared;
    int status = hr_share_acquire(mix->shares, mix->work, offset, MIX_ROW_BYTES,
                                  row % 2 ? HR_SHARE_WRITE : HR_SHARE_READ,
                                  mix->threads[self->thread].row, &shared);
    expect(self, MIX_WRONG_STATUS, offset, status, 0);
    if (!status && row % 2)
        add_to_counters(self, shared.data, offset, MIX_ROW_BYTES);
    else if (!status)
        expect_bytes(self, offset, shared.data, mix->work_array + offset, MIX_ROW_BYTES);
    if (one_in(&self->style, 2))
        expect(self, MIX_WRONG_STATUS, offset, hr_share_release(&shared), 0);
    expect(self, MIX_WRONG_STATUS, offset, hr_share_reclaim(&shared), 0);
}

#endif
