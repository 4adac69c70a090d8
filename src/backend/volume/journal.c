#include "backend/volume/journal.h"

#include "backend/volume/label.h"

static uint8_t *data_of(const hr_drives *pool, uint8_t *record, uint32_t entry) {
    return record + hr_bytes_of(hr_index_blocks(&pool->label) + entry);
}

static uint8_t *record_of(const hr_records *records, uint32_t slot) {
    const hr_io_batch *io_batch = records->io_batch;
    return io_batch->memory + hr_bytes_of(slot * hr_record_blocks(&io_batch->pool->label));
}

static hr_journal_header header_for(const hr_drives *pool, const char *magic, uint32_t journal,
                                    uint32_t slot, uint64_t sequence) {
    hr_journal_header header = {.journal_id = pool->label.journals[journal].id,
                                .sequence = sequence,
                                .member_id = pool->members[slot].id};
    memcpy(header.magic, magic, HR_MAGIC_BYTES);
    return header;
}

bool hr_journal_header_is(const hr_journal_header *found, size_t bytes, const char *magic,
                          hr_debt transaction, uint64_t member_id) {
    return memcmp(found->magic, magic, HR_MAGIC_BYTES) == 0 &&
           found->journal_id == transaction.journal_id && found->sequence == transaction.sequence &&
           found->member_id == member_id && hr_is_sealed(found, bytes);
}

int hr_records_begin(hr_drives *pool, hr_records *records) {
    for (uint32_t slot = 0; slot < HR_MAX_POOL_MEMBERS; ++slot)
        atomic_store_explicit(&records->counts[slot], 0, memory_order_relaxed);
    return hr_io_batch_renew(
        pool, &records->io_batch,
        hr_bytes_of(pool->label.member_count * hr_record_blocks(&pool->label)));
}

const void *hr_records_add(hr_records *records, uint32_t slot, uint64_t block, uint32_t count,
                           const void *data) {
    uint32_t first = atomic_fetch_add_explicit(&records->counts[slot], count, memory_order_relaxed);
    const hr_drives *pool = records->io_batch->pool;
    if (first + count > hr_journal_capacity(&pool->label, pool->journal))
        return NULL;
    uint8_t *record = record_of(records, slot);
    for (uint32_t i = 0; i < count; ++i)
        hr_record_index(record)[first + i] = block + i;
    return memcpy(data_of(pool, record, first), data, hr_bytes_of(count));
}

int hr_records_write(hr_io_channel *channel, hr_records *records) {
    hr_drives *pool = channel->pool;
    uint64_t index_blocks = hr_index_blocks(&pool->label);
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        if (!hr_takes_part(pool, pool->journal, slot))
            continue;
        uint8_t *record = record_of(records, slot);
        hr_journal_header header = header_for(pool, HR_RECORD_MAGIC, pool->journal, slot,
                                              pool->progress[pool->journal].sequence + 1);
        header.count = atomic_load_explicit(&records->counts[slot], memory_order_relaxed);
        memcpy(record, &header, sizeof header);
        uint8_t *unused = (uint8_t *)(hr_record_index(record) + header.count);
        memset(unused, 0, (size_t)(data_of(pool, record, 0) - unused));
        hr_seal(record, hr_bytes_of(index_blocks));
        hr_io_batch_add(records->io_batch, HR_IO_WRITE, hr_link_at(pool, slot),
                        hr_record_block(pool, slot, pool->journal, header.sequence),
                        index_blocks + header.count, record);
    }
    int status = hr_io_batch_run(channel, records->io_batch, HR_PATIENT);
    return status ? status : hr_flush_members(channel, NULL);
}

int hr_journal_spread_mark(hr_io_channel *channel, uint32_t journal, hr_progress last) {
    hr_drives *pool = channel->pool;
    int status = hr_io_batch_renew(pool, &channel->side, hr_bytes_of(pool->label.member_count));
    if (status)
        return status;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        if (!hr_takes_part(pool, journal, slot) || last.marked >> slot & 1)
            continue;
        hr_link *link = hr_link_at(pool, slot);
        hr_journal_header *mark =
            memset(channel->side->memory + hr_bytes_of(slot), 0, HR_BLOCK_BYTES);
        *mark = header_for(pool, HR_MARK_MAGIC, journal, slot, last.sequence);
        hr_seal(mark, HR_BLOCK_BYTES);
        hr_io_batch_add(channel->side, HR_IO_WRITE, link,
                        hr_mark_block(&pool->label, link, journal, last.sequence % 2), 1, mark);
    }
    status = hr_io_batch_run(channel, channel->side, HR_PATIENT);
    return status ? status : hr_flush_members(channel, NULL);
}

int hr_journal_mark(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    hr_progress next = {.sequence = pool->progress[pool->journal].sequence + 1};
    int status = hr_journal_spread_mark(channel, pool->journal, next);
    if (status)
        return status;
    pool->progress[pool->journal] = next;
    return hr_label_commit_changes(channel);
}

int hr_records_apply(hr_io_channel *channel, hr_records *records) {
    hr_drives *pool = channel->pool;
    /* No member failed while the records were written, so their memory stays. */
    int status = hr_io_batch_renew(pool, &records->io_batch, 0);
    for (uint32_t slot = 0; slot < pool->label.member_count && !status; ++slot) {
        uint8_t *record = record_of(records, slot);
        uint32_t count = atomic_load_explicit(&records->counts[slot], memory_order_relaxed);
        for (uint32_t i = 0; i < count; ++i)
            hr_io_batch_add(records->io_batch, HR_IO_WRITE, hr_link_at(pool, slot),
                            hr_record_index(record)[i], 1, data_of(pool, record, i));
    }
    return status ? status : hr_io_batch_run(channel, records->io_batch, HR_PATIENT);
}

int hr_journal_find(hr_io_channel *channel, uint32_t journal, hr_patience patience,
                    hr_progress *found) {
    hr_drives *pool = channel->pool;
    int status =
        hr_io_batch_renew(pool, &channel->side, hr_bytes_of(2ULL * pool->label.member_count));
    if (status)
        return status;
    hr_io_batch *io_batch = channel->side;
    for (uint32_t i = 0; i < 2 * pool->label.member_count; ++i) {
        hr_link *link = hr_link_at(pool, i / 2);
        if (hr_takes_part(pool, journal, i / 2))
            hr_io_batch_add(io_batch, HR_IO_READ, link,
                            hr_mark_block(&pool->label, link, journal, i % 2), 1,
                            io_batch->memory + hr_bytes_of(i));
    }
    status = hr_io_batch_run(channel, io_batch, patience);
    *found = (hr_progress){0};
    for (uint32_t i = 0; i < io_batch->count && !status; ++i) {
        const hr_call *call = &io_batch->calls[i];
        const hr_journal_header *mark = call->io.buffer;
        if (hr_call_status(call) || mark->sequence < found->sequence ||
            !hr_journal_header_is(mark, HR_BLOCK_BYTES, HR_MARK_MAGIC,
                                  (hr_debt){pool->label.journals[journal].id, mark->sequence},
                                  pool->members[__builtin_ctzll(call->link->bit)].id))
            continue;
        found->marked = (mark->sequence == found->sequence ? found->marked : 0) | call->link->bit;
        found->sequence = mark->sequence;
    }
    return status;
}

int hr_journal_settle(hr_io_channel *channel, uint32_t journal) {
    hr_drives *pool = channel->pool;
    uint64_t id = 0;
    int status = hr_drives_check_frozen(pool);
    if (status || (status = hr_draw_random(&id, sizeof id)) ||
        (status = hr_flush_members(channel, NULL)))
        return hr_drives_freeze(pool, status);
    hr_label_record_absences(pool, journal);
    pool->label.journals[journal].id = id;
    pool->progress[journal] = (hr_progress){0};
    pool->label_changed = true;
    return 0;
}
