/* One thread's step of the mix: its random choices, and the checks against the plain arrays. */
#ifndef TESTS_API_MIX_ACTOR_H
#define TESTS_API_MIX_ACTOR_H

#include "api/mix/mix.h"
#include "headrace/share.h"
#include "support/pattern.h"

typedef struct actor {
    const mix_arguments *mix;
    uint64_t dice; /* the thread's own */
    uint64_t
        style; /* dice that lanes share when they make the same call, so that they stay together */
    uint32_t thread;
    uint32_t step;
    uint32_t call;
    uint32_t rank; /* among the `size` threads that make the call as one */
    uint32_t size;
} actor;

/* A range of a store, with the buffer that it moves to or from. */
typedef struct part {
    hr_view view;
    uint8_t *array; /* where the range lies in the plain array */
    hr_range range;
    int status; /* what the call must give */
    bool writes;
} part;

enum {
    GUARD_BYTE = 0xA5,
    WIDEST_ALIGNMENT = 16,
    REFUSAL_RARITY = 64
};

/* A number below `limit`. */
HR_INLINE uint32_t roll(uint64_t *dice, uint64_t limit) {
    return (uint32_t)hr_multiply_high(pattern_word((*dice)++), limit);
}

HR_INLINE bool one_in(uint64_t *dice, uint64_t count) {
    return roll(dice, count) == 0;
}

HR_OUTLINE void report(const actor *self, mix_fault fault, uint64_t offset, int64_t got,
                       int64_t expected) {
    mix_mismatch *first = &self->mix->results->first;
    if (hr_atomic_cas32(&first->fault, MIX_NO_FAULT, fault, HR_RELAXED) != MIX_NO_FAULT)
        return;
    first->call = self->call;
    first->thread = self->thread;
    first->step = self->step;
    first->offset = offset;
    first->got = got;
    first->expected = expected;
}

HR_INLINE void expect(const actor *self, mix_fault fault, uint64_t offset, int64_t got,
                      int64_t expected) {
    if (got != expected)
        report(self, fault, offset, got, expected);
}

HR_OUTLINE void expect_bytes(const actor *self, uint64_t offset, const void *data,
                             const uint8_t *array, uint64_t bytes) {
    const uint8_t *got = (const uint8_t *)data;
    for (uint64_t i = self->rank; i < bytes; i += self->size)
        if (got[i] != array[i]) {
            report(self, MIX_WRONG_BYTE, offset + i, got[i], array[i]);
            return;
        }
}

/* Makes every byte of `data` differ from the array's, so that a read that does nothing shows. */
HR_OUTLINE void spoil_bytes(const actor *self, void *data, const uint8_t *array, uint64_t bytes) {
    for (uint64_t i = self->rank; i < bytes; i += self->size)
        ((uint8_t *)data)[i] = (uint8_t)~array[i];
}

/* Puts the same new bytes in `data` and in the array. */
HR_OUTLINE void invent_bytes(actor *self, void *data, uint8_t *array, uint64_t bytes) {
    uint64_t salt = pattern_word(self->dice++);
    for (uint64_t i = self->rank; i < bytes; i += self->size)
        ((uint8_t *)data)[i] = array[i] = pattern_byte(salt + i);
}

HR_INLINE uint8_t *buffer_of(const actor *self) {
    const mix_arguments *mix = self->mix;
    return mix->buffers +
           (uint64_t)(self->thread - self->rank) * (mix->region_bytes + MIX_BUFFER_SLACK);
}

/* Up to `maximum`, and as likely to have any one number of digits as another. */
HR_INLINE uint64_t pick_length(uint64_t *dice, uint64_t maximum) {
    uint32_t bits = 1;
    while (maximum >> bits)
        ++bits;
    return hr_smaller(roll(dice, 4ULL << roll(dice, bits)), maximum);
}

/* Where the actor's region starts, or else one of its rows in the zone, if it has any. */
HR_INLINE uint64_t pick_home(actor *self) {
    const mix_arguments *mix = self->mix;
    if (self->size > 1 || self->thread >= mix->zone_turns || one_in(&self->dice, 2))
        return mix->regions_offset + (uint64_t)(self->thread - self->rank) * mix->region_bytes;
    uint32_t rows = (mix->zone_turns - 1 - self->thread) / mix->thread_count + 1;
    uint64_t turn = self->thread + roll(&self->dice, rows) * mix->thread_count;
    return mix->zone_offset + (turn * MIX_ZONE_OWNERS + MIX_CALLERS) * mix->zone_row_bytes;
}

/* Picks up to `maximum` bytes that the actor may write, or read. It has no buffer yet. */
HR_OUTLINE part pick_part(actor *self, bool writes, uint64_t maximum) {
    const mix_arguments *mix = self->mix;
    uint64_t first = pick_home(self);
    uint64_t room = (uint64_t)mix->region_bytes * self->size;
    uint64_t bytes = pick_length(&self->dice, hr_smaller(maximum, room));
    part chosen = {mix->work, mix->work_array, {0, bytes, NULL}, 0, writes};
    uint64_t *dice = &self->dice;
    uint64_t common = self->style++;
    if (!writes && one_in(dice, 2)) {
        first = MIX_COMMON_OFFSET;
        room = mix->rows_offset - first;
        if (one_in(dice, 2)) {
            chosen.view = mix->table;
            chosen.array = mix->table_array;
            first = 0;
            room = hr_size(mix->table);
        }
        /* Lanes that roll the same dice ask for the same lines. */
        dice = self->size == 1 && one_in(dice, 2) ? &common : dice;
        bytes = chosen.range.bytes = hr_smaller(bytes, room);
    }
    uint64_t offset = first + roll(dice, room - bytes + 1);
    uint64_t line_start = offset - offset % hr_line_bytes(chosen.view);
    if (one_in(dice, 4))
        offset = one_in(dice, 2) && line_start >= first ? line_start : first + room - bytes;
    chosen.range.offset = offset;
    chosen.array += offset;
    return chosen;
}

/* Gives the part a place in `memory`, with any alignment, and gets that ready for the call. */
HR_OUTLINE void give_buffer(actor *self, part *chosen, uint8_t *memory) {
    uint64_t skew = one_in(&self->dice, 2) ? chosen->range.offset - (uintptr_t)memory
                                           : roll(&self->dice, WIDEST_ALIGNMENT);
    uint8_t *buffer = memory + WIDEST_ALIGNMENT + skew % WIDEST_ALIGNMENT;
    chosen->range.buffer = buffer;
    if (self->rank == 0)
        buffer[-1] = buffer[chosen->range.bytes] = GUARD_BYTE;
    if (chosen->writes && !chosen->status)
        invent_bytes(self, buffer, chosen->array, chosen->range.bytes);
    else
        spoil_bytes(self, buffer, chosen->array, chosen->range.bytes);
}

/* A part that is ready for a call. Now and then it runs past the store's end, so that lanes which
 * fail make calls together with lanes which do not. */
HR_OUTLINE part begin_part(actor *self, bool writes, uint8_t *memory, uint64_t maximum) {
    part chosen = pick_part(self, writes, maximum);
    if (chosen.range.bytes &&
        one_in(&self->dice, (uint64_t)REFUSAL_RARITY * self->mix->costly_rarity)) {
        chosen.range.offset = hr_size(chosen.view) - chosen.range.bytes + 1;
        chosen.status = -ERANGE;
        hr_atomic_bump64(&self->mix->results->refusals, 1, HR_RELAXED);
    }
    give_buffer(self, &chosen, memory);
    return chosen;
}

HR_OUTLINE void end_part(const actor *self, const part *chosen, int status) {
    const hr_range *range = &chosen->range;
    const uint8_t *buffer = (const uint8_t *)range->buffer;
    expect(self, MIX_WRONG_STATUS, range->offset, status, chosen->status);
    expect(self, MIX_BUFFER_OVERRUN, range->offset, buffer[-1], GUARD_BYTE);
    expect(self, MIX_BUFFER_OVERRUN, range->offset + range->bytes, buffer[range->bytes],
           GUARD_BYTE);
    if (!status && !chosen->writes)
        expect_bytes(self, range->offset, buffer, chosen->array, range->bytes);
}

#endif
