/* The mix's calls that move a range to or from a buffer. */
#ifndef TESTS_API_MIX_TRANSFERS_H
#define TESTS_API_MIX_TRANSFERS_H

#include "api/mix/actor.h"

enum {
    LOCAL_BYTES = 144, /* over one line of the smallest size */
    MAX_PIECES = 3,
    TAG_STEP_SHIFT = 32
};

#define ANY_LENGTH (~0ULL)

HR_INLINE bool operation_writes(hr_operation operation) {
    return operation == HR_OP_WRITE || operation == HR_OP_WRITE_THROUGH;
}

HR_INLINE hr_operation pick_operation(actor *self) {
    bool writes = one_in(&self->dice, 2);
    if (one_in(&self->dice, 2ULL * self->mix->costly_rarity))
        return writes ? HR_OP_WRITE_THROUGH : HR_OP_READ_UNCACHED;
    return writes ? HR_OP_WRITE : HR_OP_READ;
}

HR_OUTLINE int await_ticket(actor *self, hr_ticket ticket) {
    if (one_in(&self->style, 2))
        return hr_wait(self->mix->work, ticket);
    int status = -EINPROGRESS;
    while (status == -EINPROGRESS)
        status = hr_test(self->mix->work, ticket);
    return status;
}

/* Checks that the store itself has a part's bytes. */
HR_OUTLINE void expect_stored(actor *self, part chosen) {
    chosen.writes = false;
    give_buffer(self, &chosen, buffer_of(self));
    hr_range range = chosen.range;
    hr_ticket ticket = hr_read_uncached(self->mix->behind, range.offset, range.bytes, range.buffer);
    end_part(self, &chosen, await_ticket(self, ticket));
}

HR_OUTLINE void call_blocking(actor *self, bool writes) {
    uint8_t local[LOCAL_BYTES + MIX_BUFFER_SLACK];
    bool is_local = one_in(&self->dice, 3);
    part chosen = begin_part(self, writes, is_local ? local : buffer_of(self),
                             is_local ? (uint64_t)LOCAL_BYTES : ANY_LENGTH);
    hr_range range = chosen.range;
    end_part(self, &chosen,
             writes ? hr_write(chosen.view, range.offset, range.bytes, range.buffer)
                    : hr_read(chosen.view, range.offset, range.bytes, range.buffer));
}

HR_OUTLINE void call_async(actor *self, hr_operation operation) {
    part chosen = begin_part(self, operation_writes(operation), buffer_of(self), ANY_LENGTH);
    hr_range range = chosen.range;
    hr_ticket ticket;
    if (operation == HR_OP_READ)
        ticket = hr_read_async(chosen.view, range.offset, range.bytes, range.buffer);
    else if (operation == HR_OP_READ_UNCACHED)
        ticket = hr_read_uncached(chosen.view, range.offset, range.bytes, range.buffer);
    else if (operation == HR_OP_WRITE)
        ticket = hr_write_async(chosen.view, range.offset, range.bytes, range.buffer);
    else
        ticket = hr_write_through(chosen.view, range.offset, range.bytes, range.buffer);
    if (operation == HR_OP_WRITE_THROUGH) /* Its buffer is free at once. */
        spoil_bytes(self, range.buffer, chosen.array, range.bytes);
    int status = await_ticket(self, ticket);
    end_part(self, &chosen, status);
    if (operation == HR_OP_WRITE_THROUGH && !status)
        expect_stored(self, chosen);
}

/* Leaves a read running through the thread's next calls, and perhaps into the next kernel. */
HR_OUTLINE void call_read_ahead(actor *self) {
    const mix_arguments *mix = self->mix;
    mix_thread *kept = &mix->threads[self->thread];
    expect(self, MIX_WRONG_STATUS, kept->ahead_offset, await_ticket(self, kept->ahead), 0);
    expect_bytes(self, kept->ahead_offset, kept->ahead_data, mix->table_array + kept->ahead_offset,
                 kept->ahead_bytes);
    kept->ahead_bytes = roll(&self->dice, MIX_AHEAD_BYTES + 1);
    kept->ahead_offset = roll(&self->dice, hr_size(mix->table) - kept->ahead_bytes + 1);
    spoil_bytes(self, kept->ahead_data, mix->table_array + kept->ahead_offset, kept->ahead_bytes);
    kept->ahead =
        hr_read_async(mix->table, kept->ahead_offset, kept->ahead_bytes, kept->ahead_data);
}

/* Submits a part as a batch of pieces, last first. */
HR_OUTLINE hr_ticket submit_pieces(actor *self, const part *chosen, hr_operation operation,
                                   hr_group *group, uint64_t tag) {
    hr_range pieces[MAX_PIECES];
    uint32_t count = 1 + roll(&self->dice, MAX_PIECES);
    uint64_t end = chosen->range.bytes;
    for (uint32_t i = 0; i < count; ++i) {
        uint64_t start = i + 1 < count ? roll(&self->dice, end + 1) : 0;
        hr_range piece = {chosen->range.offset + start, end - start,
                          (uint8_t *)chosen->range.buffer + start};
        pieces[i] = piece;
        end = start;
    }
    return hr_submit(chosen->view, operation, pieces, count, group, tag);
}

HR_OUTLINE void call_batch(actor *self) {
    hr_operation operation = pick_operation(self);
    part chosen = begin_part(self, operation_writes(operation), buffer_of(self), ANY_LENGTH);
    end_part(self, &chosen, await_ticket(self, submit_pieces(self, &chosen, operation, NULL, 0)));
}

/* Collects any thread's request, and gives its tag. The caller has added one, so one is left. */
HR_INLINE uint64_t collect(actor *self, hr_group *group) {
    const mix_arguments *mix = self->mix;
    hr_completion completion = {0, 0};
    int status = one_in(&self->style, 2) ? hr_group_wait_any(group, &completion) : -EINPROGRESS;
    while (status == -EINPROGRESS)
        status = hr_group_poll(group, &completion);
    expect(self, MIX_WRONG_STATUS, 0, status ? status : completion.status, 0);
    uint32_t owner = (uint32_t)completion.tag;
    if (owner >= mix->thread_count ||
        !hr_atomic_add32(&mix->threads[owner].uncollected, 0U - 1, HR_RELAXED))
        report(self, MIX_WRONG_TAG, 0, (int64_t)completion.tag, 0);
    return completion.tag;
}

HR_OUTLINE void call_group(actor *self) {
    const mix_arguments *mix = self->mix;
    hr_group *group = mix->groups[self->thread / mix->group_run % mix->group_count];
    hr_operation operation = pick_operation(self);
    part chosen = pick_part(self, operation_writes(operation), ANY_LENGTH);
    give_buffer(self, &chosen, buffer_of(self));
    uint64_t tag = (uint64_t)self->step << TAG_STEP_SHIFT | self->thread;
    hr_atomic_bump32(&mix->threads[self->thread].uncollected, 1, HR_RELAXED);
    hr_ticket ticket = submit_pieces(self, &chosen, operation, group, tag);
    if (one_in(&self->style, 3)) {
        end_part(self, &chosen, hr_group_wait_all(group));
        collect(self, group);
    } else {
        end_part(self, &chosen, collect(self, group) == tag ? 0 : await_ticket(self, ticket));
    }
}

/* One thread stands in for each member of a small team. */
HR_OUTLINE void call_team_submit(actor *self) {
    hr_operation operation = pick_operation(self);
    part chosen = pick_part(self, operation_writes(operation), ANY_LENGTH);
    give_buffer(self, &chosen, buffer_of(self));
    hr_ticket tickets[MAX_PIECES];
    uint32_t size = 1 + roll(&self->dice, MAX_PIECES);
    for (uint32_t rank = 0; rank < size; ++rank)
        tickets[rank] = hr_team_submit(chosen.view, operation, chosen.range, rank, size);
    int status = 0;
    for (uint32_t rank = 0; rank < size && !status; ++rank)
        status = await_ticket(self, tickets[rank]);
    end_part(self, &chosen, status);
}

HR_INLINE void team_barrier(bool block) {
    if (block)
        hr_block_lowest(0);
    else
        hr_converge(hr_warp_lanes());
}

/* The members pool their regions and buffers, and roll the same dice. */
HR_OUTLINE void call_team_transfer(actor *self, bool block) {
    self->rank = block ? hr_block_rank() : hr_lane();
    self->size = block ? hr_block_size() : hr_count(hr_warp_lanes());
    hr_operation operation = pick_operation(self);
    part chosen = pick_part(self, operation_writes(operation), ANY_LENGTH);
    team_barrier(block);
    give_buffer(self, &chosen, buffer_of(self));
    end_part(self, &chosen,
             block ? hr_block_transfer(chosen.view, operation, chosen.range)
                   : hr_warp_transfer(chosen.view, operation, chosen.range));
    team_barrier(block);
}

HR_OUTLINE void call_copy(actor *self) {
    part from = pick_part(self, false, ANY_LENGTH);
    const mix_arguments *mix = self->mix;
    uint64_t bytes = from.range.bytes;
    uint64_t to = mix->regions_offset + (uint64_t)self->thread * mix->region_bytes +
                  roll(&self->dice, mix->region_bytes - bytes + 1);
    if (from.view.store == mix->work.store) /* The ranges must not overlap. */
        bytes = hr_smaller(bytes, to < from.range.offset ? from.range.offset - to
                                                         : to - from.range.offset);
    for (uint64_t i = 0; i < bytes; ++i)
        mix->work_array[to + i] = from.array[i];
    expect(self, MIX_WRONG_STATUS, to, hr_copy(mix->work, to, from.view, from.range.offset, bytes),
           0);
}

HR_OUTLINE void call_copy_buffer(actor *self) {
    part chosen = pick_part(self, false, ANY_LENGTH);
    give_buffer(self, &chosen, buffer_of(self));
    hr_copy_buffer(chosen.range.buffer, chosen.array, chosen.range.bytes);
    end_part(self, &chosen, 0);
}

HR_OUTLINE void call_flush(actor *self) {
    int status = hr_flush(self->mix->work);
    expect(self, MIX_WRONG_STATUS, 0, status, 0);
    if (!status)
        expect_stored(self, pick_part(self, true, ANY_LENGTH));
}

#endif
