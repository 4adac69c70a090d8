#include "backend/volume/replay.h"

#include "backend/volume/journal.h"
#include "backend/volume/label.h"

/* A member's record, as it has been read. */
typedef struct record {
    bool is_lacking;
    uint32_t count;
    uint64_t *blocks;
    struct hr_overlay_part *content;
} record;

static void free_record(record *found) {
    free(found->blocks);
    free(found->content);
    *found = (record){0};
}

/* Reads into channel->side, and rejects a link that cannot be read. */
static int read_blocks(hr_io_channel *channel, hr_link *link, uint64_t block, uint64_t count,
                       bool *done) {
    int status = hr_io_batch_renew(channel->pool, &channel->side, hr_bytes_of(count));
    if (status)
        return status;
    hr_io_batch_add(channel->side, HR_IO_READ, link, block, count, channel->side->memory);
    if ((status = hr_io_batch_run(channel, channel->side, HR_PATIENT)))
        return status;
    int error = hr_io_batch_status(channel->side, link);
    if (error)
        hr_link_reject(channel->pool, link, HR_MEMBER_MISSING, error, "cannot read its journal: %s",
                       strerror(-error));
    *done = !error;
    return 0;
}

static bool stays_in_pieces(const hr_drives *pool, const hr_link *link, uint32_t journal,
                            uint8_t *index) {
    uint32_t count = ((hr_journal_header *)index)->count;
    bool inside = count <= hr_journal_capacity(&pool->label, journal);
    for (uint32_t i = 0; i < count && inside; ++i) {
        uint64_t block = hr_record_index(index)[i];
        inside = block >= pool->first_piece_block && block < hr_link_blocks(link) &&
                 hr_is_before_journals(link, block);
    }
    return inside;
}

/* The blocks are not checked here: each has its checksum in a page, or is a page. Free the record
 * even if this fails. */
static int read_record(hr_io_channel *channel, uint32_t journal, uint32_t slot, hr_debt wanted,
                       record *found) {
    hr_drives *pool = channel->pool;
    hr_link *link = hr_link_at(pool, slot);
    uint64_t index_blocks = hr_index_blocks(&pool->label);
    uint64_t block = hr_record_block(pool, slot, journal, wanted.sequence);
    bool done = false;
    int status = wanted.sequence ? read_blocks(channel, link, block, index_blocks, &done) : 0;
    if (status || !done)
        return status;
    uint8_t *index = channel->side->memory;
    found->is_lacking = !hr_journal_header_is((hr_journal_header *)index, hr_bytes_of(index_blocks),
                                              HR_RECORD_MAGIC, wanted, pool->members[slot].id) ||
                        !stays_in_pieces(pool, link, journal, index);
    uint32_t count = found->is_lacking ? 0 : ((hr_journal_header *)index)->count;
    if (!count)
        return 0;
    found->blocks = malloc(count * sizeof *found->blocks);
    found->content = malloc(sizeof *found->content + hr_bytes_of(count));
    if (!found->blocks || !found->content)
        return hr_no_memory();
    memcpy(found->blocks, hr_record_index(index), count * sizeof *found->blocks);
    if ((status = read_blocks(channel, link, block + index_blocks, count, &done)) || !done)
        return status;
    memcpy(found->content->data, channel->side->memory, hr_bytes_of(count));
    found->count = count;
    return 0;
}

static void reject_as_stale(hr_drives *pool, uint32_t slot) {
    hr_link_reject(pool, hr_link_at(pool, slot), HR_MEMBER_STALE, -ESTALE,
                   "its journal lacks the last writes: it is an old copy, or damaged");
}

/* Whether the search for marks, in channel->side, has read both of some member's. */
static bool has_witness(const hr_io_channel *channel, uint32_t journal) {
    const hr_drives *pool = channel->pool;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        if (hr_takes_part(pool, journal, slot) &&
            !hr_io_batch_status(channel->side, hr_link_at(pool, slot)))
            return true;
    return false;
}

/* Without a witness, a record beyond the last mark found may have been committed. */
static int check_no_later_record(hr_io_channel *channel, uint32_t journal) {
    hr_drives *pool = channel->pool;
    int status = 0;
    for (uint32_t i = 0; i < 2 * pool->label.member_count && !status; ++i) {
        hr_link *link = hr_link_at(pool, i / 2);
        bool done = false;
        if (hr_takes_part(pool, journal, i / 2))
            status = read_blocks(channel, link, hr_record_block(pool, i / 2, journal, i), 1, &done);
        const hr_journal_header *found = done ? (hr_journal_header *)channel->side->memory : NULL;
        if (found && memcmp(found->magic, HR_RECORD_MAGIC, HR_MAGIC_BYTES) == 0 &&
            found->journal_id == pool->label.journals[journal].id &&
            found->sequence > pool->progress[journal].sequence)
            status = hr_set_error(-EIO,
                                  "cannot read from '%s' whether the last writes to the pool '%s' "
                                  "were committed. Bring other members back, or give those writes "
                                  "up with 'headrace pool recover --force'",
                                  link->shown, pool->path);
    }
    return status;
}

static int find_last(hr_io_channel *channel, uint32_t journal) {
    hr_drives *pool = channel->pool;
    int status = hr_journal_find(channel, journal, HR_PATIENT, &pool->progress[journal]);
    if (!status && !has_witness(channel, journal) && !(pool->flags & HR_POOL_FORCE))
        status = check_no_later_record(channel, journal);
    return status;
}

static hr_debt owed_by(const hr_drives *pool, uint32_t journal, uint32_t slot) {
    const hr_absences *absences = &pool->absences[journal];
    return absences->members >> slot & 1
               ? absences->debts[slot]
               : (hr_debt){pool->label.journals[journal].id, pool->progress[journal].sequence};
}

/* ---- For a reader ---- */

static int by_block(const void *left, const void *right) {
    uint64_t a = ((const struct hr_overlay_entry *)left)->block;
    uint64_t b = ((const struct hr_overlay_entry *)right)->block;
    return (a > b) - (a < b);
}

/* The link takes the record's content. */
static int lay_over(hr_link *link, record *found) {
    if (!found->count)
        return 0;
    struct hr_overlay_entry *overlay =
        realloc(link->overlay, (link->overlay_count + found->count) * sizeof *overlay);
    if (!overlay)
        return hr_no_memory();
    link->overlay = overlay;
    for (uint32_t i = 0; i < found->count; ++i)
        overlay[link->overlay_count++] =
            (struct hr_overlay_entry){found->blocks[i], found->content->data + hr_bytes_of(i)};
    qsort(overlay, link->overlay_count, sizeof *overlay, by_block);
    found->content->next = link->overlay_parts;
    link->overlay_parts = found->content;
    found->content = NULL;
    return 0;
}

/* A writer may have reused the slot while its records were read. But it has then made them durable
 * in place, so they are not needed. */
static int judge_records(hr_io_channel *channel, uint32_t journal, record *records) {
    hr_drives *pool = channel->pool;
    hr_movement movement = {0};
    int status = pool->progress[journal].sequence
                     ? hr_label_find_movement(channel, HR_PATIENT, 1ULL << journal, &movement)
                     : 0;
    for (uint32_t slot = 0; slot < pool->label.member_count && !status; ++slot) {
        if (movement.journals >> journal & 1 && !(pool->absences[journal].members >> slot & 1))
            continue;
        if (records[slot].is_lacking)
            reject_as_stale(pool, slot);
        else if (!pool->writable)
            status = lay_over(hr_link_at(pool, slot), &records[slot]);
    }
    return status;
}

static int load_journal(hr_io_channel *channel, uint32_t journal) {
    hr_drives *pool = channel->pool;
    record records[HR_MAX_POOL_MEMBERS] = {0};
    int status = hr_journals_to_read(pool) >> journal & 1 ? find_last(channel, journal) : 0;
    for (uint32_t slot = 0; slot < pool->label.member_count && !status; ++slot)
        if (!(hr_out(pool) >> slot & 1))
            status =
                read_record(channel, journal, slot, owed_by(pool, journal, slot), &records[slot]);
    if (!status)
        status = judge_records(channel, journal, records);
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        free_record(&records[slot]);
    return status;
}

int hr_replay_in_memory(hr_io_channel *channel) {
    int status = 0;
    for (uint32_t journal = 0; journal < hr_journal_count(&channel->pool->label) && !status;
         ++journal)
        status = load_journal(channel, journal);
    return status;
}

/* ---- For a writer ---- */

static int write_in_place(hr_io_channel *channel, hr_link *link, const record *found) {
    int status = hr_io_batch_renew(channel->pool, &channel->side, hr_bytes_of(found->count));
    if (status)
        return status;
    memcpy(channel->side->memory, found->content->data, hr_bytes_of(found->count));
    for (uint32_t i = 0; i < found->count; ++i)
        hr_io_batch_add(channel->side, HR_IO_WRITE, link, found->blocks[i], 1,
                        channel->side->memory + hr_bytes_of(i));
    return hr_io_batch_run(channel, channel->side, HR_PATIENT);
}

static int replay_record(hr_io_channel *channel, uint32_t journal, uint32_t slot) {
    hr_drives *pool = channel->pool;
    record found = {0};
    int status = read_record(channel, journal, slot, owed_by(pool, journal, slot), &found);
    if (!status && found.is_lacking)
        reject_as_stale(pool, slot);
    else if (!status && found.count)
        status = write_in_place(channel, hr_link_at(pool, slot), &found);
    free_record(&found);
    return status;
}

int hr_replay_journal(hr_io_channel *channel, uint32_t journal) {
    hr_drives *pool = channel->pool;
    int status = find_last(channel, journal);
    /* The crash may have left the mark on one member only, and that one may be the next to go. */
    if (!status && pool->progress[journal].sequence)
        status = hr_journal_spread_mark(channel, journal, pool->progress[journal]);
    for (uint32_t slot = 0; slot < pool->label.member_count && !status; ++slot)
        if (hr_takes_part(pool, journal, slot))
            status = replay_record(channel, journal, slot);
    return status ? status : hr_journal_settle(channel, journal);
}

uint64_t hr_returning_members(const hr_drives *pool) {
    uint64_t members = 0;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        bool works = !(hr_out(pool) >> slot & 1) || hr_link_is_held_back(hr_link_at(pool, slot));
        members |= (uint64_t)(works && pool->members[slot].absent_since) << slot;
    }
    return members;
}

static bool has_failed(const hr_drives *pool, uint32_t slot) {
    return atomic_load_explicit(&hr_link_at(pool, slot)->failure, memory_order_seq_cst);
}

/* One that was held back stays out of the reads' way until it has replayed everything. */
static int pay_debts(hr_io_channel *channel, uint32_t slot) {
    hr_drives *pool = channel->pool;
    int held_back = HR_HELD_BACK;
    atomic_compare_exchange_strong_explicit(&hr_link_at(pool, slot)->failure, &held_back, 0,
                                            memory_order_seq_cst, memory_order_seq_cst);
    int status = 0;
    for (uint32_t journal = 0; journal < hr_journal_count(&pool->label) && !status; ++journal)
        if (pool->absences[journal].members >> slot & 1 && !has_failed(pool, slot))
            status = replay_record(channel, journal, slot);
    return status;
}

static void readmit(hr_drives *pool, uint32_t slot) {
    pool->members[slot].absent_since = 0;
    hr_label_forget_absence(pool, slot);
    atomic_fetch_and_explicit(&pool->out, ~(1ULL << slot), memory_order_seq_cst);
}

int hr_replay_debts(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    uint64_t returning = hr_returning_members(pool);
    int status = 0;
    for (uint64_t members = returning; members && !status;)
        status = pay_debts(channel, hr_take_bit64(&members));
    /* They have no record of this writer's last transaction, so that must go. */
    if (status || (returning && (status = hr_journal_settle(channel, pool->journal))))
        return hr_drives_freeze(pool, status);
    while (returning) {
        uint32_t slot = hr_take_bit64(&returning);
        if (!has_failed(pool, slot))
            readmit(pool, slot);
    }
    return 0;
}
