/* Committing a label takes two rounds, one for each slot. The first spreads the news. The second
 * raises the floor, so that from then on a member without the news is known for an old copy.
 *
 * A label may give or take one vote, so that any majority of the new voters meets any of the old.
 * Its first round needs a quorum of the old, and reaches those that are present before any other:
 * they may be enough to go on by themselves. tests/model/lease/voters.pml is a model of this.
 *
 * A member that had been given up returns without a vote, and gets it in a later commit. One
 * that is replaced gets the label without it before any other does; if it is absent, it is first
 * given up.
 *
 * A writer commits when it opens and closes, and for every change of the table. The members, the
 * voters, the term and the number of journals change only while it is the only writer, and only
 * then does an absent member become present. */
#include "backend/volume/history.h"
#include "backend/volume/holders.h"
#include "backend/volume/label.h"
#include "backend/volume/label_lock.h"
#include "backend/volume/lease.h"
#include "backend/volume/quorum.h"

void hr_label_record_absences(hr_drives *pool, uint32_t journal) {
    hr_absences *absences = &pool->absences[journal];
    for (uint64_t members = hr_out(pool) & ~absences->members; members;) {
        uint32_t slot = hr_take_bit64(&members);
        if (!pool->members[slot].absent_since)
            pool->members[slot].absent_since = pool->label.epoch + 1;
        absences->members |= 1ULL << slot;
        absences->debts[slot] =
            (hr_debt){pool->label.journals[journal].id, pool->progress[journal].sequence};
        pool->label_changed = true;
    }
}

void hr_label_forget_absence(hr_drives *pool, uint32_t slot) {
    for (uint32_t journal = 0; journal < HR_MAX_JOURNALS; ++journal) {
        pool->absences[journal].members &= ~(1ULL << slot);
        pool->absences[journal].debts[slot] = (hr_debt){0};
    }
    pool->label_changed = true;
}

bool hr_label_fits_at_end(const hr_drives *pool, const hr_link *link, uint32_t piece_count) {
    uint64_t end = hr_link_journals_end(link);
    return link->backend && (end ? end + hr_end_blocks(&pool->label) <= hr_link_blocks(link)
                                 : piece_count <= hr_pieces_fitting(pool, link, true));
}

/* Makes channel->side an I/O batch whose memory has `headers` blocks, and then the table. */
static int prepare(hr_io_channel *channel, uint32_t headers) {
    hr_drives *pool = channel->pool;
    size_t bytes = hr_table_bytes(pool);
    size_t total = hr_bytes_of(headers + hr_blocks_for(bytes));
    int status = hr_io_batch_renew(pool, &channel->side, total);
    if (status)
        return status;
    uint8_t *table = channel->side->memory + hr_bytes_of(headers);
    memset(channel->side->memory, 0, total);
    hr_table_encode(pool, table);
    pool->label.table_bytes = (uint32_t)bytes;
    pool->label.table_checksum = hr_crc(table, bytes);
    return 0;
}

/* Writes a header and a table to one of a member's slots, at its start and at its end. */
static void add_copies(hr_io_batch *batch, hr_link *link, const hr_member_entry *member,
                       uint32_t slot, void *header, void *table) {
    const hr_label *label = &batch->pool->label;
    uint64_t blocks = hr_blocks_for(label->table_bytes);
    hr_io_batch_add(batch, HR_IO_WRITE, link, hr_table_block(label, slot), blocks, table);
    hr_io_batch_add(batch, HR_IO_WRITE, link, (uint64_t)slot * HR_SECOND_LABEL_BLOCK, 1, header);
    if (!hr_label_fits_at_end(batch->pool, link, member->piece_count))
        return;
    uint64_t end = hr_link_blocks(link);
    hr_io_batch_add(batch, HR_IO_WRITE, link, hr_end_table_block(label, end, slot), blocks, table);
    hr_io_batch_add(batch, HR_IO_WRITE, link, hr_end_label_block(end, slot), 1, header);
}

static void add_label(hr_io_batch *batch, hr_link *link, const hr_member_entry *member,
                      uint32_t index, uint32_t headers) {
    hr_label *header = (hr_label *)(batch->memory + hr_bytes_of(index));
    *header = batch->pool->label;
    header->member_id = member->id;
    hr_seal(header, HR_BLOCK_BYTES);
    add_copies(batch, link, member, link->next_slot, header, batch->memory + hr_bytes_of(headers));
    link->next_slot = !link->next_slot;
}

static int write_to(hr_io_channel *channel, uint64_t members) {
    hr_drives *pool = channel->pool;
    uint32_t count = pool->label.member_count;
    int status = prepare(channel, count);
    if (status)
        return status;
    for (uint32_t slot = 0; slot < count; ++slot)
        if (members >> slot & 1 && !pool->members[slot].absent_since)
            add_label(channel->side, hr_link_at(pool, slot), &pool->members[slot], slot, count);
    status = hr_io_batch_run(channel, channel->side, HR_PATIENT);
    return status ? status : hr_flush_members(channel, NULL);
}

static void begin_round(hr_drives *pool) {
    pool->label.session = pool->session;
    pool->label.optional_features = 0;
    hr_history_record(pool, pool->session, ++pool->label.epoch);
}

static int write_round(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    begin_round(pool);
    if (hr_quorum_listed_voters(pool) == atomic_load_explicit(&pool->voters, memory_order_relaxed))
        return write_to(channel, UINT64_MAX);
    uint64_t out = hr_out(pool);
    uint64_t owners = atomic_load_explicit(&pool->owners, memory_order_relaxed);
    int status = write_to(channel, owners);
    return status || hr_out(pool) != out ? status : write_to(channel, ~owners);
}

static void raise_floor(hr_drives *pool) {
    pool->label.floor = pool->label.epoch;
    pool->label.floor_session = pool->label.session;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        if (!pool->members[slot].absent_since)
            pool->members[slot].floor = pool->label.epoch;
}

/* Starts again whenever a member drops out, which each can do only once. */
static int write_rounds(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    for (int rounds = 0;; ++rounds) {
        hr_label_record_absences(pool, pool->journal);
        if (pool->label_changed)
            rounds = 0;
        pool->label_changed = false;
        if (rounds == 2)
            return 0;
        if (rounds == 1) {
            raise_floor(pool);
            hr_quorum_count_voters(pool);
        }
        int status = hr_quorum_commits(pool, ~hr_out(pool)) ? hr_holders_check_unharmed(pool)
                                                            : hr_quorum_refuse(pool);
        if (status || (status = write_round(channel)))
            return status;
    }
}

static int commit_once(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    int status = hr_drives_check_frozen(pool);
    if (status || (status = write_rounds(channel)))
        return hr_drives_freeze(pool, status);
    pool->seen_floor = pool->label.floor;
    pool->seen_epoch = pool->read_epoch = pool->label.epoch;
    pool->read_session = pool->session;
    hr_quorum_follow_label(pool);
    return 0;
}

/* Members that had been given up get their votes back one at a time. */
int hr_label_commit(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    int status = commit_once(channel);
    for (uint32_t slot = 0; slot < pool->label.member_count && pool->is_sole && !status; ++slot) {
        if (pool->members[slot].is_given_up && !pool->members[slot].absent_since) {
            pool->members[slot].is_given_up = false;
            status = commit_once(channel);
        }
    }
    return status;
}

int hr_label_dismiss(hr_io_channel *channel, uint32_t slot, const hr_member_entry *member) {
    begin_round(channel->pool);
    int status = prepare(channel, 1);
    if (status)
        return status;
    add_label(channel->side, hr_link_at(channel->pool, slot), member, 0, 1);
    status = hr_io_batch_run(channel, channel->side, HR_PATIENT);
    return status ? status : hr_flush_members(channel, NULL);
}

int hr_label_commit_changes(hr_io_channel *channel) {
    const hr_drives *pool = channel->pool;
    if (!pool->label_changed && !(hr_out(pool) & ~pool->absences[pool->journal].members))
        return 0;
    int status = hr_label_lock(channel);
    if (status)
        return status;
    hr_label_record_absences(channel->pool, pool->journal);
    return hr_label_unlock(channel, pool->label_changed ? hr_label_commit(channel) : 0);
}

/* It gets blank leases, but for this writer's claim. */
int hr_label_introduce(hr_io_channel *channel, hr_link *link, const hr_member_entry *member) {
    enum {
        BLANK = 2,
        CLAIMED = BLANK + HR_LEASE_BLOCKS,
        HEADERS = CLAIMED + HR_LEASE_BLOCKS
    };
    const hr_drives *pool = channel->pool;
    int status = prepare(channel, HEADERS);
    if (status)
        return status;
    add_label(channel->side, link, member, 0, HEADERS);
    add_label(channel->side, link, member, 1, HEADERS);
    hr_lease_stamp(pool, link, channel->side->memory + hr_bytes_of(CLAIMED + HR_CLAIM_BLOCK));
    for (uint32_t journal = 0; journal < hr_journal_count(&pool->label); ++journal)
        hr_io_batch_add(
            channel->side, HR_IO_WRITE, link, hr_lease_block(link, journal), HR_LEASE_BLOCKS,
            channel->side->memory + hr_bytes_of(journal == pool->journal ? CLAIMED : BLANK));
    if ((status = hr_io_batch_run(channel, channel->side, HR_PATIENT)) ||
        (status = hr_flush_members(channel, link)))
        return status;
    status = atomic_load_explicit(&link->failure, memory_order_relaxed);
    return status ? hr_set_error(status, "cannot write to '%s': %s", link->shown, strerror(-status))
                  : 0;
}

void hr_label_withdraw(hr_io_channel *channel, uint32_t count) {
    hr_drives *pool = channel->pool;
    uint64_t blocks = MAX(hr_blocks_for(pool->label.table_bytes), 1);
    if (hr_io_batch_renew(pool, &channel->side, hr_bytes_of(blocks)))
        return;
    hr_io_batch *batch = channel->side;
    memset(batch->memory, 0, hr_bytes_of(blocks));
    for (uint32_t member = 0; member < count; ++member)
        for (uint32_t slot = 0; slot < 2; ++slot)
            add_copies(batch, hr_link_at(pool, member), &pool->members[member], slot, batch->memory,
                       batch->memory);
    if (!hr_io_batch_run(channel, batch, HR_PATIENT))
        hr_flush_members(channel, NULL);
}
