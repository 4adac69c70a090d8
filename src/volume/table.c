/* The table of members, volumes and extents, as it is stored. */
#include "volume/label.h"
#include "volume/names.h"
#include "volume/space.h"

static size_t extent_bytes(const hr_volume_entry *entry) {
    return (1 + (size_t)entry->data + entry->parity) * sizeof(uint32_t);
}

size_t hr_table_bytes(const hr_drives *pool) {
    size_t bytes = pool->label.member_count * sizeof(hr_member_entry);
    for (uint32_t i = 0; i < pool->label.volume_count; ++i)
        bytes += sizeof(hr_volume_entry) +
                 pool->volumes[i]->entry.extent_count * extent_bytes(&pool->volumes[i]->entry);
    return bytes;
}

void hr_table_encode(const hr_drives *pool, uint8_t *table) {
    table = mempcpy(table, pool->members, pool->label.member_count * sizeof(hr_member_entry));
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
           entry->parity <= HR_MOST_PARITY && entry->data <= HR_MOST_WIDTH - entry->parity &&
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
    uint8_t on_member[HR_MOST_POOL_MEMBERS] = {0};
    for (uint32_t piece = 0; piece < width; ++piece) {
        uint32_t member = hr_piece_member(spot, piece);
        if (member >= pool->label.member_count ||
            spot->extent->places[piece] % HR_MOST_PIECES >= pool->members[member].piece_count ||
            ++on_member[member] > hr_most_on_member(pool, &spot->volume->entry))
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

int hr_table_decode(hr_drives *pool, const uint8_t *table) {
    reader from = {table, pool->label.table_bytes};
    for (uint32_t i = 0; i < pool->label.member_count; ++i) {
        hr_member_entry *member = &pool->members[i];
        if (!take(&from, member, sizeof *member) || member->piece_count > HR_MOST_PIECES ||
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
    int status = hr_space_find_overlap(pool, &overlaps);
    if (status)
        return status;
    return from.left || overlaps || repeats_a_name_or_id(pool) ? malformed(pool) : 0;
}
