/* The labels at a member's end, and the journals before those, take its last pieces if they are
 * free. Volumes take the first ones, so only a member that is nearly full lacks the room. */
#include "backend/volume/upgrade.h"

#include "backend/volume/label.h"
#include "backend/volume/label_lock.h"
#include "backend/volume/space.h"

/* Journals never move, so that a writer with an old label still finds its lease. */
static uint64_t journals_end(const hr_drives *pool, uint32_t slot) {
    uint64_t blocks = hr_link_blocks(hr_link_at(pool, slot));
    return hr_journal_count(&pool->label) > 1 ? pool->journal_ends[slot]
                                              : blocks - MIN(blocks, hr_end_blocks(&pool->label));
}

/* The pieces that a member keeps beside the journals of `label`, or -1 if even none leaves room. */
static int64_t pieces_beside(const hr_drives *pool, const hr_label *label, uint32_t slot) {
    uint64_t taken = pool->first_piece_block + hr_later_journal_blocks(label);
    uint64_t end = journals_end(pool, slot);
    return end < taken
               ? -1
               : (int64_t)MIN((end - taken) / pool->piece_blocks, pool->members[slot].piece_count);
}

/* Of those that are in use. */
static uint64_t smallest_member(const hr_drives *pool) {
    uint64_t smallest = UINT64_MAX;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        if (!(hr_out(pool) >> slot & 1))
            smallest = MIN(smallest, hr_link_blocks(hr_link_at(pool, slot)));
    return smallest;
}

static uint32_t max_pieces_on_a_member(const hr_drives *pool) {
    uint32_t max = 0;
    for (uint32_t v = 0; v < pool->label.volume_count; ++v)
        for (uint32_t e = 0; e < pool->volumes[v]->entry.extent_count; ++e) {
            hr_spot spot = hr_spot_in(pool->volumes[v], e, 0);
            for (uint32_t piece = 0; piece < spot.volume->width; ++piece)
                max = MAX(max, hr_bits(hr_pieces_on(&spot, 1ULL << hr_piece_member(&spot, piece))));
        }
    return max;
}

static hr_label with_journals(const hr_drives *pool, uint32_t count) {
    hr_label label = pool->label;
    if (hr_journal_count(&label) == 1)
        label.later_blocks =
            hr_usual_later_blocks(&label, smallest_member(pool), max_pieces_on_a_member(pool));
    label.journal_count = count;
    return label;
}

static int check_room(const hr_drives *pool, uint32_t count) {
    hr_label label = with_journals(pool, count);
    for (uint32_t slot = 0; slot < label.member_count; ++slot) {
        bool is_out = hr_out(pool) >> slot & 1;
        if (is_out || pieces_beside(pool, &label, slot) < MAX(hr_usage_of(pool, slot).end, 1))
            return hr_set_error(is_out ? -EIO : -ENOSPC,
                                "cannot give the pool '%s' journals for %u writers: member %u, "
                                "'%s', %s",
                                pool->path, count, slot + 1, hr_link_at(pool, slot)->shown,
                                is_out ? "is not in use" : "has too little free room at its end");
    }
    if (hr_table_needs(pool, &label) > hr_bytes_of(label.table_blocks))
        return hr_set_error(-ENOSPC, "the table of the pool '%s' has no room for %u writers",
                            pool->path, count);
    return 0;
}

int hr_upgrade_check(const hr_drives *pool) {
    uint32_t wanted = pool->options.max_writers;
    uint32_t count = hr_journal_count(&pool->label);
    if (wanted && wanted < count)
        return hr_set_error(-EINVAL, "the pool '%s' takes %u writers, and that cannot be lowered",
                            pool->path, count);
    return wanted > count ? check_room(pool, wanted) : 0;
}

/* A pool from format 1 gets what a new one would, or as many as there is room for. */
static uint32_t choose_journal_count(const hr_drives *pool) {
    if (pool->options.max_writers || pool->label.journal_count || hr_out(pool))
        return MAX(pool->options.max_writers, pool->label.journal_count);
    hr_label label = with_journals(pool, 1);
    uint32_t count = hr_usual_journal_count(&label, smallest_member(pool));
    while (count > 1 && check_room(pool, count))
        --count;
    return count > 1 ? count : 0;
}

/* Deleted volumes may have left anything there. */
static int blank_leases(hr_io_channel *channel, uint32_t first) {
    hr_drives *pool = channel->pool;
    int status = hr_io_batch_renew(pool, &channel->side, hr_bytes_of(HR_LEASE_BLOCKS));
    if (status)
        return status;
    memset(channel->side->memory, 0, hr_bytes_of(HR_LEASE_BLOCKS));
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        for (uint32_t journal = first; journal < pool->label.journal_count; ++journal) {
            hr_link *link = hr_link_at(pool, slot);
            hr_io_batch_add(channel->side, HR_IO_WRITE, link, hr_lease_block(link, journal),
                            HR_LEASE_BLOCKS, channel->side->memory);
        }
    status = hr_io_batch_run(channel, channel->side, HR_PATIENT);
    return status ? status : hr_flush_members(channel, NULL);
}

static int add_journals(hr_io_channel *channel, uint32_t count) {
    hr_drives *pool = channel->pool;
    hr_label label = with_journals(pool, count);
    uint32_t old = hr_journal_count(&pool->label);
    int status = hr_label_raise_flag(channel);
    if (status || (status = check_room(pool, count)))
        return status;
    for (uint32_t slot = 0; slot < label.member_count; ++slot) {
        pool->members[slot].piece_count = (uint32_t)pieces_beside(pool, &label, slot);
        pool->journal_ends[slot] = journals_end(pool, slot);
        hr_link_place_journals(hr_link_at(pool, slot), &label, pool->journal_ends[slot]);
    }
    label.old_journal_count = hr_usable_journal_count(&pool->label);
    pool->label = label;
    return blank_leases(channel, old);
}

static void make_room_for_end_labels(hr_drives *pool) {
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        if (hr_out(pool) >> slot & 1)
            continue;
        uint32_t fitting = hr_pieces_fitting(pool, hr_link_at(pool, slot), true);
        if (fitting < pool->members[slot].piece_count && fitting >= hr_usage_of(pool, slot).end)
            pool->members[slot].piece_count = fitting;
    }
}

int hr_upgrade(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    hr_label *label = &pool->label;
    label->version = HR_POOL_FORMAT;
    if (pool->options.lease_ms)
        label->lease_ms = pool->options.lease_ms;
    memset(label->writer_host, 0, sizeof label->writer_host);
    uint32_t count = choose_journal_count(pool);
    if (count > hr_journal_count(label))
        return add_journals(channel, count);
    label->journal_count = count;
    if (count <= 1)
        make_room_for_end_labels(pool);
    return 0;
}
