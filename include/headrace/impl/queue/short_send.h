/* The short way to send the common commands: small reads of one store, for the engine.
 *
 * The lanes take all their slots from one word of the bitmap, and all their credits from one queue,
 * or else nothing. A warp that finds no room joins a backlog, where all but the first few sleep, so
 * that a full grid does not fight over each slot that comes free. Whatever does not fit this, or
 * has waited here for long, goes to hr_submit_commands(). */
#ifndef HEADRACE_IMPL_QUEUE_SHORT_SEND_H
#define HEADRACE_IMPL_QUEUE_SHORT_SEND_H

#include "submit.h"

/* A warp takes a place in the backlog for each of its commands. Were it to take one, those that are
 * awake could not keep the queues full with a command each, and the backlog would never end. */
enum {
    HR_BACKLOG_LEAST = 4,         /* places, which bounds the warps that are awake */
    HR_BACKLOG_AWAKE = 1536,      /* places */
    HR_BACKLOG_PASSES = 1 << 17,  /* later places that may leave before a warp gives up */
    HR_BACKLOG_PAUSE = 2,         /* nanoseconds for each place that is ahead */
    HR_BACKLOG_STILL = 100 * 1000 /* nanoseconds after which it is no better than any other wait */
};

typedef enum hr_sending {
    HR_SEND_DONE,
    HR_SEND_NO_ROOM,
    HR_SEND_UNUSUAL
} hr_sending;

/* Takes `count` slots of a word that was `seen`, and as many credits. Returns their bits, or 0. */
HR_INLINE uint32_t hr_take_room(uint32_t *word, uint32_t seen, hr_queue *queue, uint32_t count) {
    uint32_t wanted = seen ^ hr_skip(seen, count);
    /* Pairs with hr_bitmap_give(). */
    uint32_t bits = hr_atomic_and32(word, ~wanted, HR_ACQUIRE) & wanted;
    uint32_t credits = bits == wanted ? hr_queue_reserve(queue, count) : 0;
    if (credits == count)
        return bits;
    hr_atomic_bump32(&queue->credits, credits, HR_RELAXED);
    hr_atomic_bump32(word, bits, HR_RELEASE); /* which passes on what the taking saw */
    return 0;
}

/* Stores a whole warp's entries from position `start` on. Neighbouring lanes take neighbouring
 * quarters, so that the bus carries whole cache lines, and three times as many entries. */
HR_OUTLINE void hr_entries_store(const hr_queue *queue, uint32_t start, uint64_t header,
                                 uint64_t prp1, uint64_t prp2, uint64_t first_block,
                                 uint32_t more_blocks HR_COLLECTIVE) {
    HR_TAKE_ADDRESS(hr_entries_store);
    const uint32_t quarters = 4;
    hr_nvme_command *ring = queue->commands;
    uint32_t mask = queue->depth - 1;
    uint32_t quarter = hr_lane() % quarters;
    HR_ROLLED for (uint32_t from = hr_lane() / quarters; from < 32; from += 32 / quarters) {
        uint64_t low = hr_shuffle64(~0U, header, from) & (quarter == 0 ? ~0ULL : 0);
        uint64_t high = hr_shuffle64(~0U, prp1, from) & (quarter == 1 ? ~0ULL : 0);
        low |= hr_shuffle64(~0U, prp2, from) & (quarter == 2 ? ~0ULL : 0);
        high |= hr_shuffle64(~0U, first_block, from) & (quarter == 2 ? ~0ULL : 0);
        low |= hr_shuffle(~0U, more_blocks, from) & (quarter == 3 ? ~0U : 0);
        hr_store_pair((uint64_t *)&ring[(start + from) & mask] + (size_t)2 * quarter, low, high);
    }
}

/* Sends each lane's command in its slot `id`. The lanes have the credits of the queue `index`. All
 * is loaded before the fence, after which each load would be a trip to L2. */
HR_INLINE void hr_send_reads_in(uint32_t lanes, const hr_command *command, uint32_t id,
                                uint32_t index) {
    const hr_state *context = command->store->context;
    hr_slot *slot = &context->slots[id];
    HR_KEEP_ON_STACK(context);
    HR_KEEP_ON_STACK(index);
    HR_KEEP_ON_STACK(slot);
    slot->command = *command;
    hr_queue *queue = &context->queues[index];
    hr_nvme_command entry = hr_entry_for(context, command, id, slot->page);
    hr_fence();
    uint32_t start = 0;
    if (hr_leads(lanes)) /* As in hr_queue_send(). */
        start = hr_atomic_add32(&queue->reserved, hr_count(lanes), HR_FENCED(HR_ACQ_REL));
    start = hr_shuffle(lanes, start, hr_first(lanes));
    hr_converge(lanes);
    uint32_t position = start + hr_rank(lanes);
    hr_atomic_store64(&slot->state,
                      (uint64_t)position << HR_SLOT_POSITION_SHIFT | index << HR_SLOT_QUEUE_SHIFT |
                          HR_SLOT_SHORT | HR_SLOT_HELD | HR_SLOT_SENT,
                      HR_FENCED(HR_RELEASE)); /* for hr_scan_slot() */
    if (lanes == ~0U)
        hr_entries_store(queue, start, (uint64_t)entry.namespace_id << 32 | entry.header,
                         entry.prp1, entry.prp2, entry.first_block, entry.more_blocks);
    else
        hr_entry_store(&queue->commands[position & (queue->depth - 1)], &entry);
    hr_converge(lanes);
    if (hr_leads(lanes)) {
        hr_queue_publish_in(context, queue, start, start + hr_count(lanes), false);
        hr_tally_context(context, HR_COUNT_COMMANDS, hr_count(lanes));
    }
}

HR_OUTLINE void hr_send_reads(uint32_t lanes, const hr_command *command, uint32_t id,
                              uint32_t index HR_COLLECTIVE) {
    HR_TAKE_ADDRESS(hr_send_reads);
    HR_FOR_LANES(hr_send_reads_in, lanes, command, id, index);
}

/* One attempt, on the words from `home` on. Unless `admitted`, it gives way to a backlog. */
HR_INLINE hr_sending hr_try_reads_in(uint32_t lanes, const hr_command *command, uint32_t size,
                                     uint32_t home, bool admitted) {
    hr_state *context = command->store->context;
    const hr_bitmap *slots = &context->free_slots[size];
    uint32_t senders = hr_ballot(lanes, command->kind != HR_COMMAND_NONE);
    uint32_t count = hr_count(senders);
    uint32_t word = hr_remainder(home + hr_rank(lanes), slots->length);
    /* As in hr_slot_queue(). */
    uint32_t index = hr_remainder(size ? home + hr_rank(lanes) : word, context->engine_queues);
    hr_queue *queue = &context->queues[index];
    uint32_t *bits = &slots->words[word];
    uint32_t first = slots->first + word * HR_BITMAP_WORD_BITS;
    HR_KEEP_ON_STACK(first);
    bool too_many = count > context->staging_count[size];
    uint32_t trouble = hr_atomic_load32(&context->aborted, HR_RELAXED) |
                       hr_atomic_load32(&context->jammed, HR_RELAXED) |
                       hr_atomic_load32(&command->store->dead, HR_RELAXED);
    uint32_t waiting = hr_atomic_load32(&context->backlogs[size].joined, HR_RELAXED) -
                       hr_atomic_load32(&context->backlogs[size].left, HR_RELAXED);
    uint32_t seen = hr_atomic_load32(bits, HR_RELAXED);
    int32_t credits = (int32_t)hr_atomic_load32(&queue->credits, HR_RELAXED);
    if (hr_any(lanes, trouble || too_many || count >= queue->depth))
        return HR_SEND_UNUSUAL;
    uint32_t finders = hr_ballot(lanes, hr_count(seen) >= count && credits >= (int32_t)count &&
                                            (admitted || !waiting));
    if (!finders)
        return HR_SEND_NO_ROOM;

    uint32_t finder = hr_first(finders);
    uint32_t taken = hr_lane() == finder ? hr_take_room(bits, seen, queue, count) : 0;
    taken = hr_shuffle(lanes, taken, finder);
    if (!taken)
        return HR_SEND_NO_ROOM;
    first = hr_shuffle(lanes, first, finder);
    index = hr_shuffle(lanes, index, finder);
    hr_converge(lanes);
    if (senders >> hr_lane() & 1)
        hr_send_reads(senders, command, first + hr_first(hr_skip(taken, hr_rank(senders))), index);
    hr_converge(lanes);
    return HR_SEND_DONE;
}

HR_OUTLINE hr_sending hr_try_reads(uint32_t lanes, const hr_command *command, uint32_t size,
                                   uint32_t home, bool admitted HR_COLLECTIVE) {
    HR_TAKE_ADDRESS(hr_try_reads);
    return HR_FOR_LANES(hr_try_reads_in, lanes, command, size, home, admitted);
}

HR_INLINE uint32_t hr_backlog_places(uint32_t lanes, const hr_command *command) {
    uint32_t count = hr_count(hr_ballot(lanes, command->kind != HR_COMMAND_NONE));
    return count > HR_BACKLOG_LEAST ? count : (uint32_t)HR_BACKLOG_LEAST;
}

/* Waits in the backlog, and sends from there. It gives up if nobody leaves for a while: the
 * commands in flight are slow then, or those ahead are waiting for something that this warp is not.
 * It also does if many pass it, as they could for ever while slow commands leave no word with room
 * for all its lanes. So nothing depends on the backlog for progress. */
HR_OUTLINE hr_sending hr_wait_to_send(uint32_t lanes, const hr_command *command,
                                      uint32_t size HR_COLLECTIVE) {
    HR_TAKE_ADDRESS(hr_wait_to_send);
    hr_backlog *backlog = &command->store->context->backlogs[size];
    uint32_t places = hr_backlog_places(lanes, command);
    uint32_t ticket = hr_leads(lanes) ? hr_atomic_add32(&backlog->joined, places, HR_RELAXED) : 0;
    ticket = hr_shuffle(lanes, ticket, hr_first(lanes));
    uint32_t last = ticket;
    uint32_t moved = hr_shuffle(lanes, (uint32_t)hr_clock(), hr_first(lanes));
    hr_sending outcome = HR_SEND_NO_ROOM;
    while (outcome == HR_SEND_NO_ROOM) {
        uint32_t left =
            hr_shuffle(lanes, hr_atomic_load32(&backlog->left, HR_RELAXED), hr_first(lanes));
        uint32_t now = hr_shuffle(lanes, (uint32_t)hr_clock(), hr_first(lanes));
        moved = left != last ? now : moved;
        last = left;
        int32_t ahead = (int32_t)(ticket - left) - HR_BACKLOG_AWAKE;
        if (now - moved > HR_BACKLOG_STILL) {
            outcome = HR_SEND_UNUSUAL;
        } else if (ahead > 0) {
            hr_pause((uint32_t)hr_smaller((uint64_t)ahead * HR_BACKLOG_PAUSE, HR_MAX_BACKOFF));
        } else {
            outcome = hr_try_reads(lanes, command, size, (now + ticket) * 0x9E3779B1U >> 17, true);
            if (outcome == HR_SEND_NO_ROOM && ahead < -HR_BACKLOG_AWAKE - HR_BACKLOG_PASSES)
                outcome = HR_SEND_UNUSUAL;
            else if (outcome == HR_SEND_NO_ROOM)
                hr_poll(lanes, command->store->context, HR_POLL_ANYWHERE);
        }
    }
    places = hr_backlog_places(lanes, command); /* again, to spare a register meanwhile */
    if (hr_leads(lanes))
        hr_atomic_bump32(&backlog->left, places, HR_RELAXED);
    hr_converge(lanes);
    return outcome;
}

/* hr_submit_commands() for reads that fit a staging `size` below HR_SHORT_SIZES. At least one lane
 * has one. All name the same store, whose `fill_size` is below HR_STAGING_SIZES. */
HR_INLINE void hr_submit_reads(uint32_t lanes, const hr_command *command, uint32_t size) {
    hr_sending outcome = hr_try_reads(lanes, command, size, hr_home(), false);
    if (outcome == HR_SEND_NO_ROOM)
        outcome = hr_wait_to_send(lanes, command, size);
    if (outcome != HR_SEND_DONE)
        hr_submit_commands(lanes, command);
}

#endif
