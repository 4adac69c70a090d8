/* The table of members, volumes and extents, as it is stored. */
#include <stddef.h>

#include "backend/volume/label.h"
#include "backend/volume/names.h"
#include "backend/volume/space.h"

enum {
    RANGES_PER_WRITER = 4 /* for which volumes leave room */
};

static size_t extent_bytes(const hr_volume_entry *entry) {
    return (1 + (size_t)entry->data + entry->parity) * sizeof(uint32_t);
}

static size_t volumes_bytes(const hr_drives *pool) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < pool->label.volume_count; ++i)
        bytes += sizeof(hr_volume_entry) +
                 pool->volumes[i]->entry.extent_count * extent_bytes(&pool->volumes[i]->entry);
    return bytes;
}

static size_t absences_bytes(const hr_label *label) {
    return offsetof(hr_absences, debts) + label->member_count * sizeof(hr_debt);
}

/* What several journals add to the table, before the ranges. */
static size_t journals_bytes(const hr_label *label) {
    uint32_t count = hr_journal_count(label);
    return count > 1 ? label->member_count * sizeof(uint64_t) + count * absences_bytes(label) : 0;
}

static size_t reserved_ranges(const hr_label *label) {
    return hr_journal_count(label) > 1 ? (size_t)hr_journal_count(label) * RANGES_PER_WRITER : 0;
}

size_t hr_table_overhead(const hr_label *label) {
    return label->member_count * sizeof(hr_member_entry) + journals_bytes(label) +
           reserved_ranges(label) * sizeof(hr_range);
}

size_t hr_table_needs(const hr_drives *pool, const hr_label *label) {
    size_t unreserved = pool->range_count - MIN(pool->range_count, reserved_ranges(label));
    return hr_table_overhead(label) + volumes_bytes(pool) + unreserved * sizeof(hr_range);
}

size_t hr_table_bytes(const hr_drives *pool) {
    return pool->label.member_count * sizeof(hr_member_entry) + volumes_bytes(pool) +
           journals_bytes(&pool->label) + pool->range_count * sizeof(hr_range);
}

void hr_table_encode(const hr_drives *pool, uint8_t *table) {
    uint32_t journals = hr_journal_count(&pool->label);
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        hr_member_entry member = pool->members[slot];
        member.debt = journals == 1 ? pool->absences[0].debts[slot] : (hr_debt){0};
        table = mempcpy(table, &member, sizeof member);
    }
    for (uint32_t i = 0; i < pool->label.volume_count; ++i) {
        const hr_volume *volume = pool->volumes[i];
        table = mempcpy(table, &volume->entry, sizeof volume->entry);
        for (uint32_t e = 0; e < volume->entry.extent_count; ++e) {
            hr_spot spot = hr_spot_in(volume, e, 0);
            uint32_t stale = hr_stale_pieces(&spot);
            table = mempcpy(table, &stale, sizeof stale);
            table = mempcpy(table, spot.extent->places, volume->width * sizeof(uint32_t));
        }
    }
    if (journals == 1)
        return;
    table = mempcpy(table, pool->journal_ends, pool->label.member_count * sizeof(uint64_t));
    for (uint32_t journal = 0; journal < journals; ++journal)
        table = mempcpy(table, &pool->absences[journal], absences_bytes(&pool->label));
    if (pool->range_count)
        memcpy(table, pool->ranges, pool->range_count * sizeof(hr_range));
}

typedef struct reader {
    const uint8_t *at;
    size_t left;
} reader;

static bool take(reader *from, void *to, size_t bytes) {
    if (bytes > from->left)
        return false;
    memcpy(to, from->at, bytes);
    from->at += bytes;
    from->left -= bytes;
    return true;
}

static bool is_word(const char text[HR_POOL_NAME_BYTES]) {
    return !text[HR_POOL_NAME_BYTES - 1] && hr_word_check("thing", text) == 0;
}

static bool is_sound(const hr_drives *pool, const hr_volume_entry *entry) {
    return is_word(entry->name) && entry->kind <= HR_LAYOUT_CODED && entry->data &&
           entry->parity <= HR_MAX_PARITY && entry->data <= HR_MAX_WIDTH - entry->parity &&
           entry->extent_stripes &&
           entry->extent_stripes <= hr_layout_stripes(entry, pool->piece_blocks) && entry->bytes &&
           (entry->bytes - 1) / HR_CHUNK_BYTES / entry->data / entry->extent_stripes <
               entry->extent_count;
}

static bool take_extent(reader *from, const hr_spot *spot) {
    const hr_drives *pool = spot->volume->pool;
    uint32_t width = spot->volume->width;
    uint32_t stale = 0;
    if (!take(from, &stale, sizeof stale) || (uint64_t)stale >> width ||
        !take(from, spot->extent->places, width * sizeof(uint32_t)))
        return false;
    atomic_init(&spot->extent->stale, stale);
    uint8_t on_member[HR_MAX_POOL_MEMBERS] = {0};
    for (uint32_t piece = 0; piece < width; ++piece) {
        uint32_t member = hr_piece_member(spot, piece);
        if (member >= pool->label.member_count ||
            spot->extent->places[piece] % HR_MAX_PIECES >= pool->members[member].piece_count ||
            ++on_member[member] > hr_max_on_member(pool, &spot->volume->entry))
            return false;
    }
    return true;
}

static int malformed(const hr_drives *pool) {
    return hr_set_error(-EBADMSG, "the pool '%s' has a label that contradicts itself", pool->path);
}

static bool repeats_a_name_or_id(const hr_drives *pool) {
    for (uint32_t i = 0; i < pool->label.member_count; ++i)
        for (uint32_t j = 0; j < i; ++j)
            if (pool->members[i].id == pool->members[j].id)
                return true;
    for (uint32_t i = 0; i < pool->label.volume_count; ++i)
        for (uint32_t j = 0; j < i; ++j) {
            const hr_volume_entry *a = &pool->volumes[i]->entry;
            const hr_volume_entry *b = &pool->volumes[j]->entry;
            if (a->id == b->id || strcmp(a->name, b->name) == 0)
                return true;
        }
    return false;
}

static bool take_journals(reader *from, hr_drives *pool) {
    const hr_label *label = &pool->label;
    for (uint32_t slot = 0; slot < label->member_count; ++slot) {
        uint64_t *end = &pool->journal_ends[slot];
        if (!take(from, end, sizeof *end) || *end > UINT64_MAX / HR_BLOCK_BYTES ||
            *end < hr_pieces_end(pool, slot) + hr_later_journal_blocks(label))
            return false;
    }
    for (uint32_t journal = 0; journal < hr_journal_count(label); ++journal)
        if (!take(from, &pool->absences[journal], absences_bytes(label)))
            return false;
    return true;
}

static int take_ranges(reader *from, hr_drives *pool) {
    size_t count = from->left / sizeof(hr_range);
    if (count > HR_MAX_RANGES)
        return malformed(pool);
    if (count && !(pool->ranges = calloc(count, sizeof(hr_range))))
        return hr_no_memory();
    for (; pool->range_count < count; ++pool->range_count) {
        hr_range *range = &pool->ranges[pool->range_count];
        if (!take(from, range, sizeof *range) || range->first >= range->end ||
            range->journal >= hr_journal_count(&pool->label) ||
            !pool->label.journals[range->journal].session ||
            !hr_volume_with_id(pool, range->volume_id))
            return malformed(pool);
    }
    return 0;
}

/* With one journal, its absences are the members' own. */
static int take_writers(reader *from, hr_drives *pool) {
    if (hr_journal_count(&pool->label) > 1)
        return take_journals(from, pool) ? take_ranges(from, pool) : malformed(pool);
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        pool->absences[0].members |= (uint64_t)(pool->members[slot].absent_since != 0) << slot;
        pool->absences[0].debts[slot] = pool->members[slot].debt;
    }
    return 0;
}

void hr_table_free(hr_drives *pool) {
    for (uint32_t i = 0; i < HR_MAX_VOLUMES; ++i)
        hr_volume_free(pool->volumes[i]);
    free(pool->ranges);
}

int hr_table_decode(hr_drives *pool, const uint8_t *table) {
    reader from = {table, pool->label.table_bytes};
    for (uint32_t i = 0; i < pool->label.member_count; ++i) {
        hr_member_entry *member = &pool->members[i];
        if (!take(&from, member, sizeof *member) || member->piece_count > HR_MAX_PIECES ||
            (*member->domain && !is_word(member->domain)))
            return malformed(pool);
    }
    for (uint32_t i = 0; i < pool->label.volume_count; ++i) {
        hr_volume_entry entry;
        if (!take(&from, &entry, sizeof entry) || !is_sound(pool, &entry) ||
            entry.extent_count > from.left / extent_bytes(&entry))
            return malformed(pool);
        hr_volume *volume = pool->volumes[i] = hr_volume_new(pool, &entry);
        if (!volume || hr_volume_set_extent_count(volume, entry.extent_count))
            return hr_no_memory();
        for (uint32_t e = 0; e < entry.extent_count; ++e) {
            hr_spot spot = hr_spot_in(volume, e, 0);
            if (!take_extent(&from, &spot))
                return malformed(pool);
        }
    }
    bool overlaps = false;
    int status = take_writers(&from, pool);
    if (status || (status = hr_space_find_overlap(pool, &overlaps)))
        return status;
    return from.left || overlaps || repeats_a_name_or_id(pool) ? malformed(pool) : 0;
}
