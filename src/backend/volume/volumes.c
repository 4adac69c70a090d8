/* Creating, growing and deleting volumes. */
#include <inttypes.h>
#include <stdio.h>

#include "backend/volume/holders.h"
#include "backend/volume/holding.h"
#include "backend/volume/journal.h"
#include "backend/volume/label.h"
#include "backend/volume/label_lock.h"
#include "backend/volume/names.h"
#include "backend/volume/pages.h"
#include "backend/volume/space.h"
#include "backend/volume/upkeep.h"

enum {
    WIDEST_STRIPE = 16,
    MAPS_AT_ONCE = 256
};

static uint64_t extent_bytes(const hr_volume_entry *entry) {
    return (uint64_t)entry->extent_stripes * entry->data * HR_CHUNK_BYTES;
}

/* Completes the entry of a layout for this pool. */
static int fit_layout(const hr_space *space, const char *layout, hr_volume_entry *entry) {
    const hr_drives *pool = space->pool;
    int status = hr_layout_parse(layout, entry);
    if (status)
        return status;
    if (!entry->parity) {
        for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
            entry->data += space->free[slot] > 0;
        entry->data = MAX(MIN(entry->data, WIDEST_STRIPE), 1);
    }
    if (entry->parity && entry->data + entry->parity > hr_space_domains(space))
        return hr_set_error(-ENOSPC,
                            "%s needs %u members in different failure domains, and the pool has %u",
                            layout, entry->data + entry->parity, hr_space_domains(space));
    entry->extent_stripes = hr_layout_stripes(entry, pool->piece_blocks);
    return entry->extent_stripes
               ? 0
               : hr_set_error(-ENOSPC, "the members are too small for %s", layout);
}

/* How many more extents there is room for, on the members and in the table. */
static int count_room(const hr_drives *pool, const hr_volume_entry *entry, bool packs,
                      uint64_t *extents) {
    uint32_t places[HR_MAX_WIDTH];
    uint64_t used = hr_table_needs(pool, &pool->label) + (entry->extent_count ? 0 : sizeof *entry);
    uint64_t left = MAX(hr_bytes_of(pool->label.table_blocks), used) - used;
    uint64_t maximum = left / ((1 + entry->data + entry->parity) * sizeof(uint32_t));
    hr_space space;
    int status = hr_space_survey(pool, &space);
    space.packs = packs;
    for (*extents = 0; !status && *extents < maximum && hr_space_take(&space, entry, places);)
        ++*extents;
    hr_space_release(&space);
    return status;
}

/* The room when it is spread evenly, and the most that there is. */
static int find_room(const hr_drives *pool, const hr_volume_entry *entry, uint64_t *spread,
                     uint64_t *maximum) {
    int status = count_room(pool, entry, false, spread);
    *maximum = 0;
    if (!status && !entry->parity)
        status = count_room(pool, entry, true, maximum);
    *maximum = MAX(*maximum, *spread);
    return status;
}

static int new_entry(const hr_drives *pool, const char *layout, hr_volume_entry *entry) {
    hr_space space;
    *entry = (hr_volume_entry){0};
    int status = hr_space_survey(pool, &space);
    if (!status)
        status = fit_layout(&space, layout, entry);
    hr_space_release(&space);
    return status;
}

static int place_extents(hr_volume *volume, uint64_t bytes) {
    uint32_t old = volume->entry.extent_count;
    uint64_t count = MAX((bytes - 1) / extent_bytes(&volume->entry) + 1, old);
    uint64_t room = 0;
    uint64_t spread = 0;
    int status = find_room(volume->pool, &volume->entry, &spread, &room);
    if (status)
        return status;
    if (count > old + room)
        return hr_set_error(-ENOSPC,
                            "the pool has no room for a volume of %" PRIu64
                            " bytes: in this layout it can be at most %" PRIu64,
                            bytes, (old + room) * extent_bytes(&volume->entry));
    hr_space space;
    if (!(status = hr_space_survey(volume->pool, &space)))
        status = hr_volume_set_extent_count(volume, (uint32_t)count);
    space.packs = count > old + spread;
    for (uint32_t i = old; i < count && !status; ++i)
        if (!hr_space_take(&space, &volume->entry, hr_spot_in(volume, i, 0).extent->places))
            status = hr_set_error(-EIO, "a member has just failed");
    hr_space_release(&space);
    return status;
}

/* Empty maps are all that new extents need in order to read as zeros. */
static int write_maps(hr_io_channel *channel, const hr_volume *volume, uint32_t first) {
    uint32_t count = MIN(volume->entry.extent_count - first, MAPS_AT_ONCE);
    int status = hr_io_batch_renew(channel->pool, &channel->side, hr_bytes_of(count));
    for (uint32_t i = 0; i < count && !status; ++i) {
        hr_spot spot = hr_spot_in(volume, first + i, 0);
        hr_page *map = (hr_page *)channel->side->memory + i;
        hr_page_blank(&spot, 0, map);
        hr_seal(map, sizeof *map);
        for (uint32_t copy = 0; copy <= volume->entry.parity; ++copy) {
            uint32_t piece = hr_page_piece(volume, 0, copy);
            hr_io_batch_add(channel->side, HR_IO_WRITE, hr_piece_link(&spot, piece),
                            hr_page_block(&spot, 0, piece), 1, map);
        }
    }
    return status ? status : hr_io_batch_run(channel, channel->side, HR_PATIENT);
}

/* Leaves the volume as it was if it fails. The label is for the caller to commit. */
static int extend(hr_io_channel *channel, hr_volume *volume, uint64_t bytes) {
    hr_drives *pool = channel->pool;
    uint32_t old = volume->entry.extent_count;
    uint64_t out = hr_out(pool);
    if (pool->heir)
        return hr_set_error(-EBUSY, "a member of the pool '%s' is being copied", pool->path);
    int status = place_extents(volume, bytes);
    for (uint32_t i = old; i < volume->entry.extent_count && !status; i += MAPS_AT_ONCE)
        status = write_maps(channel, volume, i);
    if (!status && !(status = hr_flush_members(channel, NULL)) && hr_out(pool) != out) {
        char names[HR_MESSAGE_BYTES] = "";
        hr_drives_name_members(pool, hr_out(pool) & ~out, names, sizeof names);
        status = hr_set_error(-EIO, "cannot make room for the volume on %s", names);
    }
    if (status)
        hr_volume_set_extent_count(volume, old);
    else
        volume->entry.bytes = bytes;
    return status;
}

static int create(hr_io_channel *channel, const char *name, uint64_t bytes, const char *layout) {
    hr_drives *pool = channel->pool;
    hr_volume_entry entry;
    int status = hr_word_check("volume", name);
    if (status)
        return status;
    if (hr_volume_find(pool, name))
        return hr_set_error(-EEXIST, "the pool '%s' has a volume '%s' already", pool->path, name);
    if (!bytes)
        return hr_set_error(-EINVAL, "a volume's size must not be 0");
    if (pool->label.volume_count == HR_MAX_VOLUMES)
        return hr_set_error(-ENOSPC, "a pool has at most %d volumes", HR_MAX_VOLUMES);
    if ((status = new_entry(pool, layout, &entry)) ||
        (status = hr_draw_random(&entry.id, sizeof entry.id)))
        return status;
    hr_copy_text(entry.name, sizeof entry.name, name);
    hr_volume *volume = hr_volume_new(pool, &entry);
    if ((status = volume ? extend(channel, volume, bytes) : hr_no_memory())) {
        hr_volume_free(volume);
        return status;
    }
    pool->volumes[pool->label.volume_count++] = volume;
    return hr_label_commit(channel);
}

static int grow(hr_io_channel *channel, const char *name, uint64_t bytes) {
    hr_volume *volume = hr_volume_find(channel->pool, name);
    if (!volume)
        return -ENOENT;
    if (bytes < volume->entry.bytes)
        return hr_set_error(-EINVAL, "the volume '%s' has %" PRIu64 " bytes, and cannot shrink",
                            name, volume->entry.bytes);
    int status = extend(channel, volume, bytes);
    return status ? status : hr_label_commit(channel);
}

/* Under the label's lock, with no other writer on the volume. */
static int remove_volume(hr_io_channel *channel, uint64_t id, const char *action) {
    hr_drives *pool = channel->pool;
    hr_volume *volume = hr_volume_with_id(pool, id);
    if (!volume)
        return hr_set_error(-ENOENT, "cannot %s: it has been deleted", action);
    if (volume->stores || pool->in_upkeep)
        return hr_set_error(-EBUSY, "cannot %s: %s", action,
                            volume->stores ? "it is open" : "the pool's upkeep is under way");
    uint32_t kept = 0;
    for (uint32_t i = 0; i < pool->label.volume_count; ++i)
        if (pool->volumes[i] != volume)
            pool->volumes[kept++] = pool->volumes[i];
    pool->volumes[kept] = NULL;
    pool->label.volume_count = kept;
    hr_volume_free(volume);
    /* The journal must not replay the volume's blocks over the next user of its pieces. */
    return hr_journal_settle(channel, pool->journal);
}

static int delete_volume(hr_io_channel *channel, const char *name) {
    const hr_volume *volume = hr_volume_find(channel->pool, name);
    if (!volume)
        return -ENOENT;
    char action[HR_POOL_TEXT_BYTES];
    snprintf(action, sizeof action, "delete the volume '%s'", name);
    hr_need need = {.action = action, .range = hr_whole_volume(volume)};
    int status = hr_holders_clear(channel, &need);
    return status ? status
                  : hr_label_unlock(channel, remove_volume(channel, need.range.volume_id, action));
}

int hr_volume_create(hr_pool *pool, const char *name, uint64_t bytes, const char *layout) {
    hr_io_channel channel;
    int status = hr_upkeep_visit_begin(pool, true, __func__, &channel);
    if (status)
        return status;
    if (!(status = hr_label_lock(&channel)))
        status = hr_label_unlock(&channel, create(&channel, name, bytes, layout));
    return hr_upkeep_visit_end(&channel, status);
}

int hr_volume_grow(hr_pool *pool, const char *name, uint64_t bytes) {
    hr_io_channel channel;
    int status = hr_upkeep_visit_begin(pool, true, __func__, &channel);
    if (status)
        return status;
    if (!(status = hr_label_lock(&channel)))
        status = hr_label_unlock(&channel, grow(&channel, name, bytes));
    return hr_upkeep_visit_end(&channel, status);
}

int hr_volume_delete(hr_pool *pool, const char *name) {
    hr_io_channel channel;
    int status = hr_upkeep_visit_begin(pool, true, __func__, &channel);
    return status ? status : hr_upkeep_visit_end(&channel, delete_volume(&channel, name));
}

int hr_pool_room(hr_pool *pool, const char *layout, uint64_t *bytes) {
    hr_io_channel channel;
    int status = hr_upkeep_visit_begin(bytes ? pool : NULL, false, __func__, &channel);
    if (status || !bytes)
        return status;
    hr_volume_entry entry;
    uint64_t spread = 0;
    uint64_t extents = 0;
    if (!(status = new_entry(pool->drives, layout, &entry)))
        status = find_room(pool->drives, &entry, &spread, &extents);
    *bytes = extents * extent_bytes(&entry);
    return hr_upkeep_visit_end(&channel, status);
}
