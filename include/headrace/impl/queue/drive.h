/* What a real drive's rings need beyond the host engine's. Everything here is one lane's work, and
 * waits for nothing. */
#ifndef HEADRACE_IMPL_QUEUE_DRIVE_H
#define HEADRACE_IMPL_QUEUE_DRIVE_H

#include "../state.h"

enum {
    HR_SUBMISSION_DOORBELL,
    HR_COMPLETION_DOORBELL
};

/* Rings a doorbell, unless the host has shut it for a reset; then the host rings it afterwards,
 * from the note. The caller has the doorbell's turn. See src/queue/nvme/recovery.c. */
HR_OUTLINE void hr_drive_ring(const hr_queue *queue, uint32_t which, uint32_t position) {
    HR_TAKE_ADDRESS(hr_drive_ring);
    hr_doorbell_note *note = &queue->notes[which];
    uint64_t news = (uint64_t)position << HR_NOTE_POSITION_SHIFT;
    hr_host_store64(&note->news, news | HR_NOTE_RINGING, HR_RELAXED);
    /* Either we see it shut, or the host sees us here. This also puts the entries, their data and
     * the last ring of this doorbell ahead of ours. */
    hr_host_fence();
    if (hr_host_load32(&note->shut, HR_ACQUIRE))
        news |= HR_NOTE_SKIPPED;
    else
        hr_mmio_store32(which ? queue->completion_doorbell : queue->submission_doorbell,
                        position & (queue->depth - 1));
    hr_host_store64(&note->news, news, HR_RELEASE); /* for the host */
}

/* Points an entry at its line. The slot's staging buffer is idle, so it holds the PRP list. */
HR_INLINE void hr_drive_aim(const hr_state *context, const hr_slot *slot, uint64_t bias,
                            hr_nvme_command *entry) {
    uint64_t address = (uintptr_t)slot->command.to + bias;
    uint64_t end = address + slot->command.bytes;
    uint64_t page = (address | (HR_NVME_PAGE_BYTES - 1)) + 1;
    uint64_t place = (uint64_t)slot->page * HR_NVME_PAGE_BYTES;
    bool listed = page + HR_NVME_PAGE_BYTES < end;
    entry->prp1 = address;
    entry->prp2 = listed ? context->staging_address + place : page < end ? page : 0;
    uint64_t *list = (uint64_t *)(context->staging + place);
    HR_ROLLED for (; listed && page < end; page += HR_NVME_PAGE_BYTES) {
        *list++ = page;
    }
}

/* Adapts an entry that has just been written, and notes it in the in-flight table. */
HR_OUTLINE void hr_drive_amend(const hr_state *context, uint32_t id, uint64_t state) {
    HR_TAKE_ADDRESS(hr_drive_amend);
    const hr_queue *queue = &context->queues[hr_slot_sent_to(state)];
    const hr_slot *slot = &context->slots[id];
    hr_nvme_command *entry = hr_slot_place(context, state);
    if (slot->merging)
        entry->header = id << HR_NVME_ID_SHIFT | HR_NVME_READ;
    if (queue->to_lines)
        hr_drive_aim(context, slot, queue->line_bias, entry);
    hr_host_store64(&hr_drive_entries(queue->inflight)[id], state, HR_RELAXED);
}

enum {
    HR_LOCK_SHIFT = 16,
    HR_LOCK_MASK = 0xFFFF
};

/* The lock of the block that a write only partly covers if it starts or ends at `offset`, or 0.
 * Hashing mixes the order of neighbours' locks, so that a run of lines does not go one by one. */
HR_INLINE uint32_t hr_block_lock_at(const hr_store_state *store, uint64_t offset) {
    uint64_t edge = store->origin + offset;
    uint32_t block = (uint32_t)(edge >> store->block_shift) + store->index;
    uint32_t lock = block * 0x9E3779B1U >> (32 - HR_BLOCK_LOCK_BITS);
    return edge & ((1U << store->block_shift) - 1) ? (lock ? lock : 1) : 0;
}

/* Pairs with hr_blocks_unlock(). */
HR_INLINE bool hr_block_try(hr_state *context, uint32_t lock) {
    uint32_t bit = 1U << lock % 32;
    return !lock || !(hr_atomic_or32(&context->block_locks[lock / 32], bit, HR_ACQUIRE) & bit);
}

HR_OUTLINE void hr_blocks_unlock(hr_state *context, hr_slot *slot) {
    HR_TAKE_ADDRESS(hr_blocks_unlock);
    HR_ROLLED for (uint32_t locks = slot->locks; locks; locks >>= HR_LOCK_SHIFT) {
        uint32_t lock = locks & HR_LOCK_MASK;
        if (lock)
            hr_atomic_and32(&context->block_locks[lock / 32], ~(1U << lock % 32), HR_RELEASE);
    }
    slot->locks = 0;
}

/* Takes the locks of both ends of a write, or neither. The lower goes first, so that of any threads
 * that keep each other out, one gets through. */
HR_INLINE bool hr_blocks_lock(hr_state *context, hr_slot *slot) {
    const hr_command *command = &slot->command;
    uint32_t first = hr_block_lock_at(command->store, command->offset);
    uint32_t last = hr_block_lock_at(command->store, command->offset + command->bytes);
    uint32_t lower = first < last ? first : last;
    uint32_t higher = first == last ? 0 : first + last - lower;
    if (!hr_block_try(context, lower))
        return false;
    slot->locks = lower;
    bool both = hr_block_try(context, higher);
    if (both)
        slot->locks = lower | higher << HR_LOCK_SHIFT;
    else
        hr_blocks_unlock(context, slot);
    return both;
}

#endif
