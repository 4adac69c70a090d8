/* Committing a label takes two rounds, one for each slot. The first spreads the news. The second
 * raises the floor, so that from then on a member without the news is known for an old copy.
 *
 * A label may give or take one vote, so that any majority of the new voters meets any of the old.
 * Its first round needs a quorum of the old, and reaches those that are present before any other:
 * they may be enough to go on by themselves. tests/lease/voters.pml is a model of this. */
#include "backend/volume/history.h"
#include "backend/volume/holders.h"
#include "backend/volume/label.h"
#include "backend/volume/label_lock.h"
#include "backend/volume/lease.h"
#include "backend/volume/quorum.h"

void hr_label_note_absences(hr_drives *pool, uint32_t journal) {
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

/* Writes a header and a table to one of a member's slots, at its start and at its end. */
static void add_copies(hr_errand *errand, hr_link *link, const hr_member_entry *member,
                       uint32_t slot, void *header, void *table) {
    const hr_label *label = &errand->pool->label;
    uint64_t blocks = hr_blocks_for(label->table_bytes);
    hr_errand_add(errand, HR_IO_WRITE, link, hr_table_block(label, slot), blocks, table);
    hr_errand_add(errand, HR_IO_WRITE, link, (uint64_t)slot * HR_SECOND_LABEL_BLOCK, 1, header);
    if (!hr_label_fits_at_end(errand->pool, link, member->piece_count))
        return;
    uint64_t end = hr_link_blocks(link);
    hr_errand_add(errand, HR_IO_WRITE, link, hr_end_table_block(label, end, slot), blocks, table);
    hr_errand_add(errand, HR_IO_WRITE, link, hr_end_label_block(end, slot), 1, header);
}

static void add_label(hr_errand *errand, hr_link *link, const hr_member_entry *member,
                      uint32_t index, uint32_t headers) {
    hr_label *header = (hr_label *)(errand->memory + hr_bytes_of(index));
    *header = errand->pool->label;
    header->member_id = member->id;
    hr_seal(header, HR_BLOCK_BYTES);
    add_copies(errand, link, member, link->next_slot, header,
               errand->memory + hr_bytes_of(headers));
    link->next_slot = !link->next_slot;
}

static int write_to(hr_hand *hand, uint64_t members) {
    hr_drives *pool = hand->pool;
    uint32_t count = pool->label.member_count;
    int status = prepare(hand, count);
    if (status)
        return status;
    for (uint32_t slot = 0; slot < count; ++slot)
        if (members >> slot & 1 && !pool->members[slot].absent_since)
            add_label(hand->side, hr_link_at(pool, slot), &pool->members[slot], slot, count);
    status = hr_errand_run(hand, hand->side, HR_PATIENT);
    return status ? status : hr_flush_members(hand, NULL);
}

static void begin_round(hr_drives *pool) {
    pool->label.session = pool->session;
    pool->label.optional_features = 0;
    hr_history_note(pool, pool->session, ++pool->label.epoch);
}

static int write_round(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    begin_round(pool);
    if (hr_quorum_listed_voters(pool) == atomic_load_explicit(&pool->voters, memory_order_relaxed))
        return write_to(hand, UINT64_MAX);
    uint64_t out = hr_out(pool);
    uint64_t owners = atomic_load_explicit(&pool->owners, memory_order_relaxed);
    int status = write_to(hand, owners);
    return status || hr_out(pool) != out ? status : write_to(hand, ~owners);
}

static void raise_floor(hr_drives *pool) {
    pool->label.floor = pool->label.epoch;
    pool->label.floor_session = pool->label.session;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        if (!pool->members[slot].absent_since)
            pool->members[slot].floor = pool->label.epoch;
}

/* Starts again whenever a member drops out, which each can do only once. */
static int write_rounds(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    for (int rounds = 0;; ++rounds) {
        hr_label_note_absences(pool, pool->journal);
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
        if (status || (status = write_round(hand)))
            return status;
    }
}

static int commit_once(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    int status = hr_drives_check_frozen(pool);
    if (status || (status = write_rounds(hand)))
        return hr_drives_freeze(pool, status);
    pool->seen_floor = pool->label.floor;
    pool->seen_epoch = pool->read_epoch = pool->label.epoch;
    pool->read_session = pool->session;
    hr_quorum_follow_label(pool);
    return 0;
}

/* Members that had been given up get their votes back one at a time. */
int hr_label_commit(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    int status = commit_once(hand);
    for (uint32_t slot = 0; slot < pool->label.member_count && pool->is_sole && !status; ++slot) {
        if (pool->members[slot].is_given_up && !pool->members[slot].absent_since) {
            pool->members[slot].is_given_up = false;
            status = commit_once(hand);
        }
    }
    return status;
}

int hr_label_dismiss(hr_hand *hand, uint32_t slot, const hr_member_entry *member) {
    begin_round(hand->pool);
    int status = prepare(hand, 1);
    if (status)
        return status;
    add_label(hand->side, hr_link_at(hand->pool, slot), member, 0, 1);
    status = hr_errand_run(hand, hand->side, HR_PATIENT);
    return status ? status : hr_flush_members(hand, NULL);
}

int hr_label_commit_changes(hr_hand *hand) {
    const hr_drives *pool = hand->pool;
    if (!pool->label_changed && !(hr_out(pool) & ~pool->absences[pool->journal].members))
        return 0;
    int status = hr_label_lock(hand);
    if (status)
        return status;
    hr_label_note_absences(hand->pool, pool->journal);
    return hr_label_unlock(hand, pool->label_changed ? hr_label_commit(hand) : 0);
}

/* It gets blank leases, but for this writer's claim. */
int hr_label_introduce(hr_hand *hand, hr_link *link, const hr_member_entry *member) {
    enum {
        BLANK = 2,
        CLAIMED = BLANK + HR_LEASE_BLOCKS,
        HEADERS = CLAIMED + HR_LEASE_BLOCKS
    };
    const hr_drives *pool = hand->pool;
    int status = prepare(hand, HEADERS);
    if (status)
        return status;
    add_label(hand->side, link, member, 0, HEADERS);
    add_label(hand->side, link, member, 1, HEADERS);
    hr_lease_stamp(pool, link, hand->side->memory + hr_bytes_of(CLAIMED + HR_CLAIM_BLOCK));
    for (uint32_t journal = 0; journal < hr_journal_count(&pool->label); ++journal)
        hr_errand_add(hand->side, HR_IO_WRITE, link, hr_lease_block(link, journal), HR_LEASE_BLOCKS,
                      hand->side->memory + hr_bytes_of(journal == pool->journal ? CLAIMED : BLANK));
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
        for (uint32_t slot = 0; slot < 2; ++slot)
            add_copies(errand, hr_link_at(pool, member), &pool->members[member], slot,
                       errand->memory, errand->memory);
    if (!hr_errand_run(hand, errand, HR_PATIENT))
        hr_flush_members(hand, NULL);
}
