/* Committing a label takes two rounds, one for each slot. The first spreads the news. The second
 * raises the floor, so that from then on a member without the news is known for an old copy. */
#include "volume/label.h"

void hr_label_note_absences(hr_drives *pool) {
    uint64_t out = hr_out(pool);
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        hr_member_entry *member = &pool->members[slot];
        if (!(out >> slot & 1) || member->absent_since)
            continue;
        member->absent_since = pool->label.epoch + 1;
        member->owed_journal = pool->label.journal_id;
        member->owed_sequence = pool->sequence;
        pool->label_changed = true;
    }
}

int hr_label_check_quorum(const hr_drives *pool) {
    uint64_t out = hr_out(pool);
    uint64_t unused = 0;
    bool all_available = pool->label.volume_count > 0;
    if (2 * hr_bits(out) <= pool->label.member_count)
        return 0;
    for (uint32_t i = 0; i < pool->label.volume_count; ++i)
        all_available &=
            hr_volume_losses(pool->volumes[i], &unused) <= pool->volumes[i]->entry.parity;
    if (all_available)
        return 0;
    char names[HR_MESSAGE_BYTES] = "";
    hr_drives_name_members(pool, out, names, sizeof names);
    return hr_set_error(-EIO, "cannot write to the pool '%s', which lacks most of its members: %s",
                        pool->path, names);
}

/* Makes hand->side an errand whose memory has `headers` blocks, and then the table. */
static int prepare(hr_hand *hand, uint32_t headers) {
    hr_drives *pool = hand->pool;
    size_t bytes = hr_table_bytes(pool);
    size_t total = hr_bytes_of(headers + hr_blocks_for(bytes));
    int status = hr_errand_renew(pool, &hand->side, total);
    if (status)
        return status;
    uint8_t *table = hand->side->memory + hr_bytes_of(headers);
    memset(hand->side->memory, 0, total);
    hr_table_encode(pool, table);
    pool->label.table_bytes = (uint32_t)bytes;
    pool->label.table_checksum = hr_crc(table, bytes);
    return 0;
}

static void add_label(hr_errand *errand, hr_link *link, uint64_t member_id, uint32_t index,
                      uint32_t headers) {
    hr_label *header = (hr_label *)(errand->memory + hr_bytes_of(index));
    *header = errand->pool->label;
    header->member_id = member_id;
    hr_seal(header, HR_BLOCK_BYTES);
    hr_errand_add(errand, HR_IO_WRITE, link, hr_table_block(header, link->next_slot),
                  hr_blocks_for(header->table_bytes), errand->memory + hr_bytes_of(headers));
    hr_errand_add(errand, HR_IO_WRITE, link, (uint64_t)link->next_slot * HR_SECOND_LABEL_BLOCK, 1,
                  header);
    link->next_slot = !link->next_slot;
}

static int write_round(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    uint32_t count = pool->label.member_count;
    ++pool->label.epoch;
    int status = prepare(hand, count);
    if (status)
        return status;
    for (uint32_t slot = 0; slot < count; ++slot)
        if (!pool->members[slot].absent_since)
            add_label(hand->side, hr_link_at(pool, slot), pool->members[slot].id, slot, count);
    status = hr_errand_run(hand, hand->side, HR_PATIENT);
    return status ? status : hr_flush_members(hand, NULL);
}

static void raise_floor(hr_drives *pool) {
    pool->label.floor = pool->label.epoch;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        if (!pool->members[slot].absent_since)
            pool->members[slot].floor = pool->label.epoch;
}

/* Starts again whenever a member drops out, which each can do only once. */
static int write_rounds(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    for (int rounds = 0;; ++rounds) {
        hr_label_note_absences(pool);
        if (pool->label_changed)
            rounds = 0;
        pool->label_changed = false;
        if (rounds == 2)
            return 0;
        if (rounds == 1)
            raise_floor(pool);
        int status = hr_label_check_quorum(pool);
        if (status || (status = write_round(hand)))
            return status;
    }
}

int hr_label_commit(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    int status = hr_drives_check_frozen(pool);
    if (status || (status = hr_label_check_unmoved(hand)) || (status = write_rounds(hand)))
        return hr_drives_freeze(pool, status);
    pool->seen_floor = pool->label.floor;
    pool->seen_epoch = pool->label.epoch;
    pool->label_is_own = true;
    return 0;
}

int hr_label_commit_changes(hr_hand *hand) {
    hr_label_note_absences(hand->pool);
    return hand->pool->label_changed ? hr_label_commit(hand) : 0;
}

int hr_label_introduce(hr_hand *hand, hr_link *link, uint64_t member_id) {
    int status = prepare(hand, 2);
    if (status)
        return status;
    add_label(hand->side, link, member_id, 0, 2);
    add_label(hand->side, link, member_id, 1, 2);
    if ((status = hr_errand_run(hand, hand->side, HR_PATIENT)) ||
        (status = hr_flush_members(hand, link)))
        return status;
    status = atomic_load_explicit(&link->failure, memory_order_relaxed);
    return status ? hr_set_error(status, "cannot write to '%s': %s", link->shown, strerror(-status))
                  : 0;
}

void hr_label_withdraw(hr_hand *hand, uint32_t count) {
    hr_drives *pool = hand->pool;
    uint64_t blocks = MAX(hr_blocks_for(pool->label.table_bytes), 1);
    if (hr_errand_renew(pool, &hand->side, hr_bytes_of(blocks)))
        return;
    hr_errand *errand = hand->side;
    memset(errand->memory, 0, hr_bytes_of(blocks));
    for (uint32_t member = 0; member < count; ++member)
        for (uint32_t slot = 0; slot < 2; ++slot) {
            hr_link *link = hr_link_at(pool, member);
            hr_errand_add(errand, HR_IO_WRITE, link, (uint64_t)slot * HR_SECOND_LABEL_BLOCK, 1,
                          errand->memory);
            hr_errand_add(errand, HR_IO_WRITE, link, hr_table_block(&pool->label, slot), blocks,
                          errand->memory);
        }
    if (!hr_errand_run(hand, errand, HR_PATIENT))
        hr_flush_members(hand, NULL);
}
