/* Finding the newest sound label on each member. */
#include "volume/journal.h"
#include "volume/label.h"

enum {
    SLOTS = 2,
    LEAST_JOURNAL_BLOCKS = HR_ROWS + 2,
    MOST_PIECE_BLOCKS = 1 << 24
};

static bool has_magic(const hr_label *header) {
    return memcmp(header->magic, HR_LABEL_MAGIC, HR_MAGIC_BYTES) == 0;
}

static bool is_header(const hr_label *header) {
    return has_magic(header) && hr_is_sealed(header, HR_BLOCK_BYTES);
}

static bool is_known(const hr_label *header) {
    return header->version == HR_POOL_FORMAT && !header->features &&
           header->member_count <= HR_MOST_POOL_MEMBERS &&
           header->volume_count <= HR_MOST_VOLUMES &&
           header->table_blocks <= HR_MOST_TABLE_BLOCKS &&
           header->journal_blocks <= HR_MOST_JOURNAL_BLOCKS &&
           header->piece_blocks <= MOST_PIECE_BLOCKS;
}

static bool is_sound(const hr_label *header, const hr_link *link) {
    return header->member_count && header->piece_blocks &&
           header->journal_blocks >= LEAST_JOURNAL_BLOCKS &&
           header->table_bytes >= header->member_count * sizeof(hr_member_entry) &&
           header->table_bytes <= hr_bytes_of(header->table_blocks) &&
           hr_bytes_of(hr_first_piece_block(header)) <= link->backend->bytes &&
           !header->writer_host[HR_POOL_NAME_BYTES - 1];
}

static void add_headers(hr_errand *errand, hr_link *link, uint8_t *to) {
    for (uint64_t slot = 0; slot < SLOTS; ++slot)
        hr_errand_add(errand, HR_IO_READ, link, slot * HR_SECOND_LABEL_BLOCK, 1,
                      to + hr_bytes_of(slot));
}

/* What a call has read, or NULL. */
static const void *result_of(const hr_call *call) {
    return hr_call_status(call) ? NULL : call->io.buffer;
}

/* Keeps the headers whose tables are worth reading; the others get no table_bytes. */
static void note_headers(hr_drives *pool, hr_sighting *sighting, const hr_call *calls,
                         hr_label *kept) {
    const hr_label *headers[SLOTS] = {result_of(&calls[0]), result_of(&calls[1])};
    if (!headers[0] && !headers[1]) {
        hr_link_reject(pool, sighting->link, HR_MEMBER_MISSING, hr_call_status(calls),
                       "cannot read its label: %s", strerror(-hr_call_status(calls)));
        return;
    }
    /* One odd version number is damage, unless its checksum or its twin bears it out. */
    bool twins = headers[0] && headers[1] && has_magic(headers[0]) && has_magic(headers[1]) &&
                 headers[0]->version == headers[1]->version && headers[0]->version > HR_POOL_FORMAT;
    for (uint32_t slot = 0; slot < SLOTS; ++slot) {
        const hr_label *header = headers[slot];
        if (!header || !(twins || is_header(header)))
            continue;
        if (!sighting->is_newer &&
            (!sighting->has_header || !is_known(header) ||
             hr_label_follows(header, sighting->newest.floor, sighting->newest.epoch)))
            sighting->label = sighting->newest = *header;
        sighting->has_header = true;
        sighting->is_newer |= !is_known(header);
        if (is_known(header) && is_sound(header, sighting->link))
            kept[slot] = *header;
    }
}

static int note_table(hr_sighting *sighting, const hr_label *header, uint32_t slot,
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
    sighting->link->next_slot = !slot;
    return 0;
}

static int read_tables(hr_hand *hand, hr_sighting *sightings, uint32_t count,
                       hr_label (*headers)[SLOTS], uint32_t slot) {
    uint64_t blocks = 0;
    for (uint32_t i = 0; i < count; ++i)
        blocks = MAX(blocks, hr_blocks_for(headers[i][slot].table_bytes));
    int status = hr_errand_renew(hand->pool, &hand->side, hr_bytes_of(count * blocks));
    if (status)
        return status;
    hr_errand *errand = hand->side;
    for (uint32_t i = 0; i < count; ++i)
        hr_errand_add(
            errand, HR_IO_READ, sightings[i].link, hr_table_block(&headers[i][slot], slot),
            hr_blocks_for(headers[i][slot].table_bytes), errand->memory + hr_bytes_of(i * blocks));
    status = hr_errand_run(hand, errand, HR_PATIENT);
    for (uint32_t i = 0; i < count && !status; ++i)
        if (headers[i][slot].table_bytes && !hr_errand_status(errand, sightings[i].link))
            status = note_table(&sightings[i], &headers[i][slot], slot,
                                errand->memory + hr_bytes_of(i * blocks));
    return status;
}

static bool can_hold_label(const hr_link *link) {
    return link->backend && link->backend->bytes >= hr_bytes_of(HR_FIRST_TABLE_BLOCK);
}

int hr_label_look(hr_hand *hand, hr_sighting *sightings, uint32_t count) {
    int status = hr_errand_renew(hand->pool, &hand->side, hr_bytes_of((uint64_t)count * SLOTS));
    if (status)
        return status;
    hr_errand *errand = hand->side;
    for (uint64_t i = 0; i < count; ++i)
        if (can_hold_label(sightings[i].link))
            add_headers(errand, sightings[i].link, errand->memory + hr_bytes_of(i * SLOTS));
    if ((status = hr_errand_run(hand, errand, HR_PATIENT)))
        return status;
    hr_label headers[HR_MOST_POOL_MEMBERS + 1][SLOTS] = {0};
    for (uint32_t i = 0, call = 0; i < count; ++i) {
        if (!can_hold_label(sightings[i].link))
            continue;
        note_headers(hand->pool, &sightings[i], &errand->calls[call], headers[i]);
        call += SLOTS;
    }
    for (uint32_t slot = 0; slot < SLOTS && !status; ++slot)
        status = read_tables(hand, sightings, count, headers, slot);
    return status;
}

static bool shows_another_writer(const hr_drives *pool, const hr_label *header) {
    if (!is_header(header) || memcmp(header->pool_id, pool->label.pool_id, HR_POOL_ID_BYTES) != 0)
        return false;
    return hr_label_follows(header, pool->seen_floor, pool->seen_epoch) ||
           (pool->label_is_own && header->floor == pool->seen_floor &&
            header->session != pool->label.session);
}

int hr_label_check_unmoved(hr_hand *hand) {
    hr_drives *pool = hand->pool;
    uint32_t count = pool->label.member_count;
    int status = hr_errand_renew(pool, &hand->side, hr_bytes_of((uint64_t)count * SLOTS));
    if (status)
        return status;
    hr_errand *errand = hand->side;
    uint64_t skipped = hr_out(pool) | hr_shunned(pool);
    for (uint32_t slot = 0; slot < count; ++slot)
        if (!(skipped >> slot & 1))
            add_headers(errand, hr_link_at(pool, slot),
                        errand->memory + hr_bytes_of((uint64_t)slot * SLOTS));
    if ((status = hr_errand_run(hand, errand, HR_HASTY)))
        return status;
    bool moved = false;
    for (uint32_t i = 0; i < errand->count; ++i) {
        const hr_label *header = result_of(&errand->calls[i]);
        moved |= header && shows_another_writer(pool, header);
    }
    /* A reader may have opened after the writer did. */
    uint64_t sequence = 0;
    uint64_t marked = 0;
    if (!moved && !pool->writable && (status = hr_journal_find(hand, HR_HASTY, &sequence, &marked)))
        return status;
    if (moved || sequence > pool->sequence)
        return hr_set_error(-ESTALE, "another writer has changed the pool '%s': open it again",
                            pool->path);
    return 0;
}
