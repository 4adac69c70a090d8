/* Finding the newest sound label on each member. */
#include "backend/volume/history.h"
#include "backend/volume/journal.h"
#include "backend/volume/label.h"

enum {
    SLOTS = 2,
    MAX_LOOKS = 1024,
    MIN_JOURNAL_BLOCKS = HR_ROWS + 2,
    MAX_PIECE_BLOCKS = 1 << 24
};

/* One pass over the labels at the members' starts, or at their ends. */
typedef struct pass {
    hr_io_channel *channel;
    hr_sighting *sightings;
    uint32_t count;
    bool at_end;
    struct finding {
        bool is_wanted;
        uint64_t odd_fingerprint; /* if it seemed damaged or old at the last look; otherwise 0 */
        int error;                /* if no header could be read, in this pass or the one before */
        hr_label headers[SLOTS];  /* Those whose tables are not worth reading get no table_bytes. */
    } findings[];
} pass;

static bool has_magic(const hr_label *header) {
    return memcmp(header->magic, HR_LABEL_MAGIC, HR_MAGIC_BYTES) == 0;
}

static bool is_header(const hr_label *header) {
    return has_magic(header) && hr_is_sealed(header, HR_BLOCK_BYTES);
}

static bool is_known(const hr_label *header) {
    return header->version >= HR_FIRST_POOL_FORMAT && header->version <= HR_POOL_FORMAT &&
           !header->features && header->member_count <= HR_MAX_POOL_MEMBERS &&
           header->volume_count <= HR_MAX_VOLUMES &&
           (header->version == HR_FIRST_POOL_FORMAT || header->journal_count <= HR_MAX_JOURNALS) &&
           header->table_blocks <= HR_MAX_TABLE_BLOCKS &&
           header->journal_blocks <= HR_MAX_JOURNAL_BLOCKS &&
           header->piece_blocks <= MAX_PIECE_BLOCKS;
}

static bool is_sound(const hr_label *header, const hr_link *link) {
    return header->member_count && header->piece_blocks &&
           header->journal_blocks >= MIN_JOURNAL_BLOCKS &&
           (header->version == HR_FIRST_POOL_FORMAT || header->journal_count <= 1 ||
            (header->later_blocks >= MIN_JOURNAL_BLOCKS &&
             header->later_blocks <= header->journal_blocks)) &&
           header->table_bytes >= header->member_count * sizeof(hr_member_entry) &&
           header->table_bytes <= hr_bytes_of(header->table_blocks) &&
           hr_first_piece_block(header) <= hr_link_blocks(link) &&
           !header->writer_host[HR_POOL_NAME_BYTES - 1];
}

static void add_headers(hr_io_batch *batch, hr_link *link, bool at_end, uint8_t *to) {
    for (uint32_t slot = 0; slot < SLOTS; ++slot)
        hr_io_batch_add(batch, HR_IO_READ, link,
                        at_end ? hr_end_label_block(hr_link_blocks(link), slot)
                               : (uint64_t)slot * HR_SECOND_LABEL_BLOCK,
                        1, to + hr_bytes_of(slot));
}

/* What a call has read, or NULL. */
static const void *result_of(const hr_call *call) {
    return hr_call_status(call) ? NULL : call->io.buffer;
}

static void record_headers(hr_sighting *sighting, struct finding *found, const hr_call *calls,
                           bool at_end) {
    const hr_label *headers[SLOTS] = {result_of(&calls[0]), result_of(&calls[1])};
    if (!at_end && !headers[0] && !headers[1])
        found->error = hr_call_status(calls);
    /* One odd version number is damage, unless its checksum or its twin bears it out. */
    bool twins = headers[0] && headers[1] && has_magic(headers[0]) && has_magic(headers[1]) &&
                 headers[0]->version == headers[1]->version && headers[0]->version > HR_POOL_FORMAT;
    for (uint32_t slot = 0; slot < SLOTS; ++slot) {
        const hr_label *header = headers[slot];
        sighting->fingerprint += header ? header->checksum : 0;
        /* Format 1 has a volume's data there, which may look like anything. */
        if (!header || !(twins || is_header(header)) ||
            (at_end && header->version == HR_FIRST_POOL_FORMAT))
            continue;
        if (!sighting->is_newer &&
            (!sighting->has_header || !is_known(header) ||
             hr_label_follows(header, sighting->newest_floor, sighting->newest_epoch))) {
            sighting->label = *header;
            sighting->newest_floor = header->floor;
            sighting->newest_epoch = header->epoch;
        }
        found->error = 0;
        sighting->has_header = true;
        sighting->is_newer |= !is_known(header);
        if (is_known(header) && is_sound(header, sighting->link))
            found->headers[slot] = *header;
    }
}

static int record_table(hr_sighting *sighting, const hr_label *header, uint32_t slot,
                        const uint8_t *table) {
    if (hr_crc(table, header->table_bytes) != header->table_checksum ||
        (sighting->has_label &&
         !hr_label_follows(header, sighting->label.floor, sighting->label.epoch)))
        return 0;
    free(sighting->table);
    if (!(sighting->table = malloc(header->table_bytes)))
        return hr_no_memory();
    memcpy(sighting->table, table, header->table_bytes);
    sighting->has_label = true;
    sighting->label = *header;
    if (header->version == HR_FIRST_POOL_FORMAT)
        hr_history_assume(&sighting->label);
    sighting->link->next_slot = !slot;
    return 0;
}

static int read_tables(const pass *look, uint32_t slot) {
    hr_io_channel *channel = look->channel;
    uint64_t blocks = 0;
    for (uint32_t i = 0; i < look->count; ++i)
        blocks = MAX(blocks, hr_blocks_for(look->findings[i].headers[slot].table_bytes));
    int status =
        hr_io_batch_renew(channel->pool, &channel->side, hr_bytes_of(look->count * blocks));
    if (status)
        return status;
    hr_io_batch *batch = channel->side;
    for (uint32_t i = 0; i < look->count; ++i) {
        const hr_label *header = &look->findings[i].headers[slot];
        hr_link *link = look->sightings[i].link;
        if (header->table_bytes)
            hr_io_batch_add(batch, HR_IO_READ, link,
                            look->at_end ? hr_end_table_block(header, hr_link_blocks(link), slot)
                                         : hr_table_block(header, slot),
                            hr_blocks_for(header->table_bytes),
                            batch->memory + hr_bytes_of(i * blocks));
    }
    status = hr_io_batch_run(channel, batch, HR_PATIENT);
    for (uint32_t i = 0; i < look->count && !status; ++i) {
        const hr_label *header = &look->findings[i].headers[slot];
        if (header->table_bytes && !hr_io_batch_status(batch, look->sightings[i].link))
            status = record_table(&look->sightings[i], header, slot,
                                  batch->memory + hr_bytes_of(i * blocks));
    }
    return status;
}

static bool can_hold_label(const hr_link *link) {
    return link->backend && !atomic_load_explicit(&link->failure, memory_order_relaxed) &&
           hr_link_blocks(link) >= HR_FIRST_TABLE_BLOCK;
}

/* A member's end is read only if its start has answered, and has no label to use. */
static int make_pass(pass *look, bool at_end) {
    hr_io_channel *channel = look->channel;
    int status = hr_io_batch_renew(channel->pool, &channel->side,
                                   hr_bytes_of((uint64_t)look->count * SLOTS));
    if (status)
        return status;
    hr_io_batch *batch = channel->side;
    look->at_end = at_end;
    for (uint64_t i = 0; i < look->count; ++i) {
        const hr_sighting *sighting = &look->sightings[i];
        struct finding *found = &look->findings[i];
        found->headers[0].table_bytes = found->headers[1].table_bytes = 0;
        found->is_wanted = can_hold_label(sighting->link) && !sighting->has_label &&
                           !sighting->is_newer && found->error != -ETIMEDOUT;
        if (found->is_wanted)
            add_headers(batch, sighting->link, at_end, batch->memory + hr_bytes_of(i * SLOTS));
    }
    if ((status = hr_io_batch_run(channel, batch, HR_PATIENT)))
        return status;
    for (uint32_t i = 0, call = 0; i < look->count; ++i) {
        if (!look->findings[i].is_wanted)
            continue;
        record_headers(&look->sightings[i], &look->findings[i], &batch->calls[call], at_end);
        call += SLOTS;
    }
    for (uint32_t slot = 0; slot < SLOTS && !status; ++slot)
        status = read_tables(look, slot);
    return status;
}

static int look_once(pass *look) {
    for (uint32_t i = 0; i < look->count; ++i) {
        free(look->sightings[i].table);
        look->sightings[i] = (hr_sighting){.link = look->sightings[i].link};
        look->findings[i].error = 0;
    }
    int status = make_pass(look, false);
    if (status || (status = make_pass(look, true)))
        return status;
    for (uint32_t i = 0; i < look->count; ++i) {
        int error = look->findings[i].error;
        if (error)
            hr_link_reject(look->channel->pool, look->sightings[i].link, HR_MEMBER_MISSING, error,
                           "cannot read its label: %s", strerror(-error));
    }
    return 0;
}

/* Members are not read at one instant, so one that a writer is keeping up can seem damaged or old.
 * But it then has other headers at the next look. */
static bool is_settled(pass *look) {
    uint64_t floor = 0;
    for (uint32_t i = 0; i < look->count; ++i)
        floor = MAX(floor, look->sightings[i].newest_floor);
    bool settled = true;
    for (uint32_t i = 0; i < look->count; ++i) {
        const hr_sighting *at = &look->sightings[i];
        bool is_odd = can_hold_label(at->link) && (!at->has_label || at->label.epoch < floor);
        uint64_t fingerprint = is_odd ? at->fingerprint + 1 : 0;
        settled &= !is_odd || fingerprint == look->findings[i].odd_fingerprint;
        look->findings[i].odd_fingerprint = fingerprint;
    }
    return settled;
}

int hr_label_look(hr_io_channel *channel, hr_sighting *sightings, uint32_t count) {
    pass *look = calloc(1, sizeof *look + count * sizeof *look->findings);
    if (!look)
        return hr_no_memory();
    *look = (pass){.channel = channel, .sightings = sightings, .count = count};
    int status = 0;
    for (int looks = 0; looks < MAX_LOOKS; ++looks)
        if ((status = look_once(look)) || is_settled(look))
            break;
    free(look);
    return status;
}

void hr_label_take_in(hr_drives *pool, const hr_sighting *sighting) {
    hr_history_record(pool, sighting->label.session, sighting->label.epoch);
    pool->label.epoch = MAX(pool->label.epoch, sighting->label.epoch);
    if (sighting->newest_floor > pool->seen_floor ||
        (sighting->newest_floor == pool->seen_floor && sighting->newest_epoch > pool->seen_epoch)) {
        pool->seen_floor = sighting->newest_floor;
        pool->seen_epoch = sighting->newest_epoch;
    }
}

static void record_movement(const hr_drives *pool, const hr_label *header, hr_movement *movement) {
    if (!header || !is_header(header) ||
        memcmp(header->pool_id, pool->label.pool_id, HR_POOL_ID_BYTES) != 0)
        return;
    movement->is_ousted |= pool->has_joined && header->floor >= pool->seen_floor &&
                           header->journals[pool->journal].session != pool->session;
    if (!hr_label_follows(header, pool->seen_floor, pool->seen_epoch))
        return;
    movement->has_new_label = true;
    for (uint32_t journal = 0; journal < hr_journal_count(&pool->label); ++journal) {
        uint64_t id = header->version == HR_FIRST_POOL_FORMAT ? header->only_journal_id
                                                              : header->journals[journal].id;
        movement->journals |= (uint64_t)(id != pool->label.journals[journal].id) << journal;
    }
}

static int look_at_headers(hr_io_channel *channel, hr_patience patience, hr_movement *movement) {
    hr_drives *pool = channel->pool;
    uint32_t count = pool->label.member_count;
    int status = hr_io_batch_renew(pool, &channel->side, hr_bytes_of((uint64_t)count * SLOTS));
    if (status)
        return status;
    hr_io_batch *batch = channel->side;
    uint64_t skipped = hr_out(pool) | (patience == HR_HASTY ? hr_shunned(pool) : 0);
    for (uint32_t slot = 0; slot < count; ++slot)
        if (!(skipped >> slot & 1))
            add_headers(batch, hr_link_uncached(hr_link_at(pool, slot)), false,
                        batch->memory + hr_bytes_of((uint64_t)slot * SLOTS));
    status = hr_io_batch_run(channel, batch, patience);
    for (uint32_t i = 0; i < batch->count && !status; ++i)
        record_movement(pool, result_of(&batch->calls[i]), movement);
    return status;
}

/* The marks come first, as a new journal overwrites them only after its label. */
int hr_label_find_movement(hr_io_channel *channel, hr_patience patience, uint64_t journals,
                           hr_movement *movement) {
    *movement = (hr_movement){0};
    while (journals) {
        uint32_t journal = hr_take_bit64(&journals);
        hr_progress now;
        int status = hr_journal_find(channel, journal, patience, &now);
        if (status)
            return status;
        movement->journals |= (uint64_t)(now.sequence > channel->pool->progress[journal].sequence)
                              << journal;
    }
    return look_at_headers(channel, patience, movement);
}

int hr_label_check_unmoved(hr_io_channel *channel) {
    const hr_drives *pool = channel->pool;
    hr_movement movement;
    int status = hr_label_find_movement(
        channel, HR_HASTY, pool->has_joined ? 0 : hr_journals_to_read(pool), &movement);
    bool has_moved =
        pool->has_joined ? movement.is_ousted : movement.has_new_label || movement.journals;
    if (!status && has_moved)
        return hr_set_error(-ESTALE, "another writer has changed the pool '%s': open it again",
                            pool->path);
    return status;
}
