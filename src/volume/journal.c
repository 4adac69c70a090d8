#include "volume/journal.h"

#include "volume/label.h"

static uint64_t *index_of(uint8_t *record) {
    return (uint64_t *)(record + sizeof(hr_journal_header));
}

static uint8_t *data_of(const hr_drives *pool, uint8_t *record, uint32_t entry) {
    return record + hr_bytes_of(hr_index_blocks(&pool->label) + entry);
}

static uint8_t *record_of(const hr_records *records, uint32_t slot) {
    const hr_errand *errand = records->errand;
    return errand->memory + hr_bytes_of(slot * hr_record_blocks(&errand->pool->label));
}

static uint64_t record_block(const hr_drives *pool, uint64_t sequence) {
    return hr_mark_block(&pool->label, sequence % 2) + 1;
}

static hr_journal_header header_for(const hr_drives *pool, const char *magic, uint32_t slot,
                                    uint64_t sequence) {
    hr_journal_header header = {.journal_id = pool->label.journal_id,
                                .sequence = sequence,
                                .member_id = pool->members[slot].id};
    memcpy(header.magic, magic, HR_MAGIC_BYTES);
    return header;
}

static bool matches(const hr_journal_header *found, const hr_journal_header *wanted, size_t bytes) {
    return memcmp(found->magic, wanted->magic, HR_MAGIC_BYTES) == 0 &&
           found->journal_id == wanted->journal_id && found->sequence == wanted->sequence &&
           found->member_id == wanted->member_id && hr_is_sealed(found, bytes);
}

static bool takes_part(const hr_drives *pool, uint32_t slot) {
    return !pool->members[slot].absent_since && !(hr_out(pool) >> slot & 1);
}

int hr_records_begin(hr_drives *pool, hr_records *records) {
    for (uint32_t slot = 0; slot < HR_MOST_POOL_MEMBERS; ++slot)
        atomic_store_explicit(&records->counts[slot], 0, memory_order_relaxed);
    return hr_errand_renew(pool, &records->errand,
                           hr_bytes_of(pool->label.member_count * hr_record_blocks(&pool->label)));
}

const void *hr_records_add(hr_records *records, uint32_t slot, uint64_t block, uint32_t count,
                           const void *data) {
    uint32_t first = atomic_fetch_add_explicit(&records->counts[slot], count, memory_order_relaxed);
    if (first + count > records->errand->pool->label.journal_blocks)
        return NULL;
    uint8_t *record = record_of(records, slot);
    for (uint32_t i = 0; i < count; ++i)
        index_of(record)[first + i] = block + i;
    return memcpy(data_of(records->errand->pool, record, first), data, hr_bytes_of(count));
}

int hr_records_write(hr_hand *hand, hr_records *records) {
    hr_drives *pool = hand->pool;
    uint64_t index_blocks = hr_index_blocks(&pool->label);
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        if (!takes_part(pool, slot))
            continue;
        uint8_t *record = record_of(records, slot);
        hr_journal_header header = header_for(pool, HR_RECORD_MAGIC, slot, pool->sequence + 1);
        header.count = atomic_load_explicit(&records->counts[slot], memory_order_relaxed);
        memcpy(record, &header, sizeof header);
        uint8_t *unused = (uint8_t *)(index_of(record) + header.count);
        memset(unused, 0, (size_t)(data_of(pool, record, 0) - unused));
        hr_seal(record, hr_bytes_of(index_blocks));
        hr_errand_add(records->errand, HR_IO_WRITE, hr_link_at(pool, slot),
                      record_block(pool, header.sequence), index_blocks + header.count, record);
    }
    int status = hr_errand_run(hand, records->errand, HR_PATIENT);
    return status ? status : hr_flush_members(hand, NULL);
}

int hr_journal_mark(hr_hand *hand, uint64_t sequence, uint64_t marked) {
    hr_drives *pool = hand->pool;
    int status = hr_errand_renew(pool, &hand->side, hr_bytes_of(pool->label.member_count));
    if (status)
        return status;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        if (!takes_part(pool, slot) || marked >> slot & 1)
            continue;
        hr_journal_header *mark = memset(hand->side->memory + hr_bytes_of(slot), 0, HR_BLOCK_BYTES);
        *mark = header_for(pool, HR_MARK_MAGIC, slot, sequence);
        hr_seal(mark, HR_BLOCK_BYTES);
        hr_errand_add(hand->side, HR_IO_WRITE, hr_link_at(pool, slot),
                      hr_mark_block(&pool->label, sequence % 2), 1, mark);
    }
    if ((status = hr_errand_run(hand, hand->side, HR_PATIENT)) ||
        (status = hr_flush_members(hand, NULL)))
        return status;
    pool->sequence = sequence;
    return hr_label_commit_changes(hand);
}

int hr_records_apply(hr_hand *hand, hr_records *records) {
    hr_drives *pool = hand->pool;
    /* No member failed while the records were written, so their memory stays. */
    int status = hr_errand_renew(pool, &records->errand, 0);
    for (uint32_t slot = 0; slot < pool->label.member_count && !status; ++slot) {
        uint8_t *record = record_of(records, slot);
        uint32_t count = atomic_load_explicit(&records->counts[slot], memory_order_relaxed);
        for (uint32_t i = 0; i < count; ++i)
            hr_errand_add(records->errand, HR_IO_WRITE, hr_link_at(pool, slot), index_of(record)[i],
                          1, data_of(pool, record, i));
    }
    return status ? status : hr_errand_run(hand, records->errand, HR_PATIENT);
}

int hr_journal_find(hr_hand *hand, hr_patience patience, uint64_t *sequence, uint64_t *marked) {
    hr_drives *pool = hand->pool;
    int status = hr_errand_renew(pool, &hand->side, hr_bytes_of(2ULL * pool->label.member_count));
    if (status)
        return status;
    hr_errand *errand = hand->side;
    for (uint32_t i = 0; i < 2 * pool->label.member_count; ++i)
        if (takes_part(pool, i / 2))
            hr_errand_add(errand, HR_IO_READ, hr_link_at(pool, i / 2),
                          hr_mark_block(&pool->label, i % 2), 1, errand->memory + hr_bytes_of(i));
    status = hr_errand_run(hand, errand, patience);
    *sequence = *marked = 0;
    for (uint32_t i = 0; i < errand->count && !status; ++i) {
        const hr_call *call = &errand->calls[i];
        const hr_journal_header *mark = call->io.buffer;
        if (hr_call_status(call))
            continue;
        uint32_t slot = (uint32_t)__builtin_ctzll(call->link->bit);
        hr_journal_header wanted = header_for(pool, HR_MARK_MAGIC, slot, mark->sequence);
        if (!matches(mark, &wanted, HR_BLOCK_BYTES) || mark->sequence < *sequence)
            continue;
        *marked = (mark->sequence == *sequence ? *marked : 0) | call->link->bit;
        *sequence = mark->sequence;
    }
    return status;
}

/* Reads into hand->side, and rejects a link that cannot be read. */
static int read_blocks(hr_hand *hand, hr_link *link, uint64_t block, uint64_t count, bool *done) {
    int status = hr_errand_renew(hand->pool, &hand->side, hr_bytes_of(count));
    if (status)
        return status;
    hr_errand_add(hand->side, HR_IO_READ, link, block, count, hand->side->memory);
    if ((status = hr_errand_run(hand, hand->side, HR_PATIENT)))
        return status;
    int error = hr_errand_status(hand->side, link);
    if (error)
        hr_link_reject(hand->pool, link, HR_MEMBER_MISSING, error, "cannot read its journal: %s",
                       strerror(-error));
    *done = !error;
    return 0;
}

static int by_block(const void *left, const void *right) {
    uint64_t a = ((const struct hr_overlay_entry *)left)->block;
    uint64_t b = ((const struct hr_overlay_entry *)right)->block;
    return (a > b) - (a < b);
}

static bool stays_in_pieces(const hr_drives *pool, const hr_link *link, uint8_t *record) {
    uint32_t count = ((hr_journal_header *)record)->count;
    bool inside = count <= pool->label.journal_blocks;
    for (uint32_t i = 0; i < count && inside; ++i)
        inside = index_of(record)[i] >= pool->first_piece_block &&
                 index_of(record)[i] < link->backend->bytes / HR_BLOCK_BYTES;
    return inside;
}

/* Enters a member that lacks the record in `lacking`. The blocks are not checked here: each has its
 * checksum in a page, or is a page. */
static int load_record(hr_hand *hand, hr_link *link, const hr_journal_header *wanted,
                       uint64_t *lacking) {
    hr_drives *pool = hand->pool;
    uint64_t index_blocks = hr_index_blocks(&pool->label);
    uint64_t block = record_block(pool, wanted->sequence);
    bool done = false;
    int status = read_blocks(hand, link, block, index_blocks, &done);
    if (status || !done)
        return status;
    uint8_t *record = hand->side->memory;
    if (!matches((hr_journal_header *)record, wanted, hr_bytes_of(index_blocks)) ||
        !stays_in_pieces(pool, link, record)) {
        *lacking |= link->bit;
        return 0;
    }
    uint32_t count = ((hr_journal_header *)record)->count;
    if (!count)
        return 0;
    link->overlay = malloc(count * sizeof *link->overlay);
    link->overlay_data = malloc(hr_bytes_of(count));
    if (!link->overlay || !link->overlay_data)
        return hr_no_memory();
    for (uint32_t i = 0; i < count; ++i)
        link->overlay[i] =
            (struct hr_overlay_entry){index_of(record)[i], link->overlay_data + hr_bytes_of(i)};
    qsort(link->overlay, count, sizeof *link->overlay, by_block);
    if ((status = read_blocks(hand, link, block + index_blocks, count, &done)) || !done)
        return status;
    memcpy(link->overlay_data, hand->side->memory, hr_bytes_of(count));
    link->overlay_count = count;
    return 0;
}

/* Whether the search for marks, in hand->side, has read both of some member's. */
static bool has_witness(const hr_hand *hand) {
    const hr_drives *pool = hand->pool;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        if (takes_part(pool, slot) && !hr_errand_status(hand->side, hr_link_at(pool, slot)))
            return true;
    return false;
}

/* Without a witness, a record beyond the last mark found may have been committed. */
static int check_no_later_record(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    int status = 0;
    for (uint32_t i = 0; i < 2 * pool->label.member_count && !status; ++i) {
        hr_link *link = hr_link_at(pool, i / 2);
        bool done = false;
        if (takes_part(pool, i / 2))
            status = read_blocks(hand, link, record_block(pool, i % 2), 1, &done);
        const hr_journal_header *record = done ? (hr_journal_header *)hand->side->memory : NULL;
        if (record && memcmp(record->magic, HR_RECORD_MAGIC, HR_MAGIC_BYTES) == 0 &&
            record->journal_id == pool->label.journal_id && record->sequence > pool->sequence)
            status = hr_set_error(-EIO,
                                  "cannot read from '%s' whether the last writes to the pool '%s' "
                                  "were committed. Bring other members back, or give those writes "
                                  "up with 'headrace pool recover --force'",
                                  link->shown, pool->path);
    }
    return status;
}

static void drop_overlay(hr_link *link) {
    free(link->overlay_data);
    link->overlay_data = NULL;
    link->overlay_count = 0;
}

/* A writer may have reused the slot while its records were read. But it has then made them durable
 * in place, so they are not needed. */
static int judge_records(hr_hand *hand, uint64_t lacking) {
    hr_drives *pool = hand->pool;
    hr_movement movement = HR_UNMOVED;
    int status =
        pool->sequence || lacking ? hr_label_find_movement(hand, HR_PATIENT, &movement) : 0;
    for (uint32_t slot = 0; slot < pool->label.member_count && !status; ++slot)
        if (movement == HR_JOURNAL_MOVED && !pool->members[slot].absent_since)
            drop_overlay(hr_link_at(pool, slot));
        else if (lacking >> slot & 1)
            hr_link_reject(pool, hr_link_at(pool, slot), HR_MEMBER_STALE, -ESTALE,
                           "its journal lacks the last writes: it is an old copy, or damaged");
    return status;
}

int hr_journal_load(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    uint64_t lacking = 0;
    int status = hr_journal_find(hand, HR_PATIENT, &pool->sequence, &pool->marked);
    if (!status && !has_witness(hand) && !(pool->flags & HR_POOL_FORCE))
        status = check_no_later_record(hand);
    for (uint32_t slot = 0; slot < pool->label.member_count && !status; ++slot) {
        const hr_member_entry *member = &pool->members[slot];
        hr_journal_header wanted = header_for(pool, HR_RECORD_MAGIC, slot, pool->sequence);
        if (member->absent_since) {
            wanted.journal_id = member->owed_journal;
            wanted.sequence = member->owed_sequence;
        }
        if (wanted.sequence && !(hr_out(pool) >> slot & 1))
            status = load_record(hand, hr_link_at(pool, slot), &wanted, &lacking);
    }
    return status ? status : judge_records(hand, lacking);
}

static int replay(hr_hand *hand, hr_link *link) {
    int status = hr_errand_renew(hand->pool, &hand->side, hr_bytes_of(link->overlay_count));
    if (status)
        return status;
    for (uint32_t i = 0; i < link->overlay_count; ++i)
        hr_errand_add(
            hand->side, HR_IO_WRITE, link, link->overlay[i].block, 1,
            memcpy(hand->side->memory + hr_bytes_of(i), link->overlay[i].data, HR_BLOCK_BYTES));
    drop_overlay(link);
    return hr_errand_run(hand, hand->side, HR_PATIENT);
}

int hr_journal_recover(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    /* The crash may have left the mark on one member only, and that one may be the next to go. */
    int status = pool->sequence ? hr_journal_mark(hand, pool->sequence, pool->marked) : 0;
    for (uint32_t slot = 0; slot < pool->label.member_count && !status; ++slot)
        status = replay(hand, hr_link_at(pool, slot));
    return status ? status : hr_journal_settle(hand);
}

int hr_journal_settle(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    uint64_t id = 0;
    int status = hr_drives_check_frozen(pool);
    if (status || (status = hr_draw_random(&id, sizeof id)) ||
        (status = hr_flush_members(hand, NULL)))
        return hr_drives_freeze(pool, status);
    hr_label_note_absences(pool);
    uint64_t out = hr_out(pool);
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        hr_member_entry *member = &pool->members[slot];
        if (!(out >> slot & 1))
            member->absent_since = member->owed_journal = member->owed_sequence =
                member->is_given_up = 0;
    }
    pool->label.journal_id = id;
    pool->sequence = 0;
    return hr_label_commit(hand);
}
