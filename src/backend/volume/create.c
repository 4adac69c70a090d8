/* Making a pool, and making its file anew. */
#include <inttypes.h>
#include <unistd.h>

#include "backend/volume/history.h"
#include "backend/volume/label.h"
#include "backend/volume/names.h"
#include "backend/volume/pool_file.h"

/* Sizes are in blocks. Shares are of the smallest member, and add up to under 1%. */
enum {
    MIN_MEMBER = 256,
    TABLE_SHARE = 8192,
    MIN_TABLE = 4,
    LARGEST_TABLE = 2048,
    TABLE_BYTES_PER_PIECE = 16, /* twice what the widest entry takes, for members added later */
    JOURNAL_SHARE = 1024,
    LATER_JOURNAL_SHARE = 8192,
    MIN_JOURNAL = 2 * HR_ROWS + 2,
    USUAL_JOURNAL = 4 * HR_ROWS + 2,
    LARGEST_JOURNAL = 2048,
    USUAL_JOURNAL_COUNT = 8,
    SMALL_SHARE = 16, /* what one part may take of a member that is too small for the above */
    PIECE_SHARE = 512,
    MAX_PIECES_AT_FIRST = 8192,
    USUAL_PIECE = 256,
    LARGEST_PIECE = 1 << 18,
    PAGE_SHARE = 256, /* of a piece */
    /* Looking for data */
    EDGE_BLOCKS = 512,
    SAMPLES = 256
};

static uint64_t clamp(uint64_t value, uint64_t minimum, uint64_t maximum) {
    return MAX(MIN(value, maximum), minimum);
}

static uint64_t with_pages(uint64_t blocks) {
    return blocks + MAX(blocks / PAGE_SHARE + 1, 2);
}

/* Among pieces of about the right size, takes the one that wastes least of the smallest member. */
static uint32_t choose_piece(uint64_t room, uint64_t target) {
    uint64_t best = target;
    for (uint64_t size = target; size < 2 * target; size += HR_ROWS)
        if (room / with_pages(size) * size > room / with_pages(best) * best)
            best = size;
    return (uint32_t)with_pages(best);
}

uint64_t hr_fixed_blocks(const hr_drives *pool, bool with_end_labels) {
    const hr_label *label = &pool->label;
    return pool->first_piece_block + hr_later_journal_blocks(label) +
           (with_end_labels || hr_journal_count(label) > 1 ? hr_end_blocks(label) : 0);
}

uint32_t hr_usual_later_blocks(const hr_label *label, uint64_t blocks, uint64_t pieces) {
    uint64_t minimum = MAX(pieces * HR_ROWS + 2, MIN_JOURNAL);
    return (uint32_t)MIN(MAX(blocks / LATER_JOURNAL_SHARE, minimum), label->journal_blocks);
}

uint32_t hr_usual_journal_count(const hr_label *label, uint64_t blocks) {
    return (uint32_t)MIN(1 + blocks / SMALL_SHARE / hr_journal_span(label), USUAL_JOURNAL_COUNT);
}

static void choose_geometry(hr_drives *pool) {
    hr_label *label = &pool->label;
    uint64_t smallest = UINT64_MAX;
    uint64_t largest = 0;
    uint64_t total = 0;
    for (uint32_t slot = 0; slot < label->member_count; ++slot) {
        uint64_t blocks = hr_link_at(pool, slot)->backend->bytes / HR_BLOCK_BYTES;
        smallest = MIN(smallest, blocks);
        largest = MAX(largest, blocks);
        total += blocks;
    }
    uint64_t small = smallest / SMALL_SHARE;
    uint64_t piece = MAX(smallest / PIECE_SHARE, largest / MAX_PIECES_AT_FIRST);
    piece = MIN(clamp(piece, USUAL_PIECE, LARGEST_PIECE), small) / HR_ROWS * HR_ROWS;
    label->journal_blocks = (uint32_t)clamp(
        smallest / JOURNAL_SHARE, clamp(small, MIN_JOURNAL, USUAL_JOURNAL), LARGEST_JOURNAL);
    label->later_blocks = hr_usual_later_blocks(label, smallest, howmany(largest, smallest));
    label->journal_count = hr_usual_journal_count(label, smallest);
    uint64_t table =
        MAX(smallest / TABLE_SHARE,
            hr_blocks_for(total / piece * TABLE_BYTES_PER_PIECE + hr_table_overhead(label)));
    label->table_blocks = (uint32_t)clamp(table, MIN_TABLE, MIN(LARGEST_TABLE, small));
    pool->first_piece_block = hr_first_piece_block(label);
    pool->piece_blocks = label->piece_blocks =
        choose_piece(smallest - hr_fixed_blocks(pool, true), piece);
}

int hr_recruit_open(hr_drives *pool, const char *name, hr_link **link) {
    char *kept = NULL;
    int status = hr_name_to_keep(pool->path, name, &kept);
    if (status)
        return status;
    *link = hr_link_new(pool, kept);
    free(kept);
    if (!*link)
        return -ENOMEM;
    for (const hr_link *other = (*link)->next; other; other = other->next)
        if (other->backend && strcmp(other->name, (*link)->name) == 0)
            return hr_set_error(-EINVAL, "'%s' cannot be a member twice", other->shown);
    if ((status = hr_link_open(pool, *link, false)))
        return status;
    if (pool->has_joined) { /* Other writers will come while this one has it. */
        hr_link_close(*link);
        if ((status = hr_link_open(pool, *link, true)))
            return status;
    }
    if ((*link)->backend->bytes < hr_bytes_of(MIN_MEMBER))
        return hr_set_error(-ENOSPC,
                            "'%s' has %" PRIu64 " bytes, and a member needs at least 1 MiB",
                            (*link)->shown, (*link)->backend->bytes);
    return 0;
}

/* In a sparse file, a sample moves on to the next block that exists. */
static uint64_t sample_block(const hr_backend *member, uint64_t sample) {
    uint64_t blocks = member->bytes / HR_BLOCK_BYTES;
    uint64_t block = blocks / SAMPLES * sample;
    off_t data = lseek(member->descriptor, (off_t)hr_bytes_of(block), SEEK_DATA);
    return MIN(data < 0 ? block : (uint64_t)data / HR_BLOCK_BYTES, blocks - 1);
}

int hr_recruit_check_blank(hr_io_channel *channel, hr_link *link) {
    uint64_t blocks = link->backend->bytes / HR_BLOCK_BYTES;
    uint64_t edge = MIN(blocks, EDGE_BLOCKS);
    size_t bytes = hr_bytes_of(2 * edge + SAMPLES);
    int status = hr_io_batch_renew(channel->pool, &channel->side, bytes);
    if (status)
        return status;
    uint8_t *memory = channel->side->memory;
    hr_io_batch_add(channel->side, HR_IO_READ, link, 0, edge, memory);
    hr_io_batch_add(channel->side, HR_IO_READ, link, blocks - edge, edge,
                    memory + hr_bytes_of(edge));
    for (uint64_t i = 0; i < SAMPLES; ++i)
        hr_io_batch_add(channel->side, HR_IO_READ, link, sample_block(link->backend, i), 1,
                        memory + hr_bytes_of(2 * edge + i));
    if ((status = hr_io_batch_run(channel, channel->side, HR_PATIENT)))
        return status;
    if ((status = hr_io_batch_status(channel->side, link)))
        return hr_set_error(status, "cannot read '%s': %s", link->shown, strerror(-status));
    if (!memory[0] && memcmp(memory, memory + 1, bytes - 1) == 0)
        return 0;
    bool is_member = memcmp(((hr_label *)memory)->magic, HR_LABEL_MAGIC, HR_MAGIC_BYTES) == 0;
    return hr_set_error(-ENOTEMPTY, "'%s' %s; to overwrite it, use --force", link->shown,
                        is_member ? "has been a member of a pool" : "holds data");
}

uint32_t hr_pieces_fitting(const hr_drives *pool, const hr_link *link, bool with_end_labels) {
    uint64_t taken = hr_fixed_blocks(pool, with_end_labels);
    return (uint32_t)MIN((MAX(hr_link_blocks(link), taken) - taken) / pool->piece_blocks,
                         HR_MAX_PIECES);
}

int hr_recruit_describe(const hr_drives *pool, hr_link *link, const char *domain,
                        hr_member_entry *entry) {
    uint64_t minimum = hr_fixed_blocks(pool, true) + pool->piece_blocks;
    if (hr_link_blocks(link) < minimum)
        return hr_set_error(-ENOSPC,
                            "'%s' has %" PRIu64 " bytes, and this pool's members need %" PRIu64,
                            link->shown, link->backend->bytes, hr_bytes_of(minimum));
    hr_link_place_journals(link, &pool->label, hr_link_blocks(link) - hr_end_blocks(&pool->label));
    *entry = (hr_member_entry){.piece_count = hr_pieces_fitting(pool, link, true)};
    int status = domain && *domain ? hr_word_check("failure domain", domain) : 0;
    if (!status && domain)
        hr_copy_text(entry->domain, sizeof entry->domain, domain);
    return status ? status : hr_draw_random(&entry->id, sizeof entry->id);
}

static int open_all(hr_drives *pool, const char *const *members, uint32_t count, hr_link **links) {
    if (!members || !count || count > HR_MAX_POOL_MEMBERS)
        return hr_set_error(-EINVAL, "a pool has from 1 to %d members", HR_MAX_POOL_MEMBERS);
    int status = hr_pool_file_check_new(pool);
    for (uint32_t i = 0; i < count && !status; ++i)
        status = hr_recruit_open(pool, members[i], &links[i]);
    return status;
}

/* Introducing them first leaves nothing of a former pool's labels. A failure leaves blank members
 * blank, so that trying again takes no --force. */
static int label_all(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        int status = hr_label_introduce(channel, hr_link_at(pool, slot), &pool->members[slot]);
        if (status) {
            hr_saved_error saved = hr_error_save(status);
            hr_label_withdraw(channel, slot + 1);
            return hr_error_restore(&saved);
        }
    }
    return 0;
}

static int create(hr_io_channel *channel, const char *const *members, const char *const *domains,
                  uint32_t count, bool force) {
    hr_drives *pool = channel->pool;
    hr_label *label = &pool->label;
    hr_link *links[HR_MAX_POOL_MEMBERS];
    int status = open_all(pool, members, count, links);
    for (uint32_t slot = 0; slot < count && !status; ++slot) {
        hr_drives_seat(pool, slot, links[slot]);
        status = force ? 0 : hr_recruit_check_blank(channel, links[slot]);
    }
    if (status)
        return status;
    *label = (hr_label){.version = HR_POOL_FORMAT, .epoch = 1, .member_count = count};
    memcpy(label->magic, HR_LABEL_MAGIC, HR_MAGIC_BYTES);
    hr_history_record(pool, label->session, label->epoch);
    choose_geometry(pool);
    for (uint32_t slot = 0; slot < count && !status; ++slot) {
        status = hr_recruit_describe(pool, links[slot], domains ? domains[slot] : NULL,
                                     &pool->members[slot]);
        pool->journal_ends[slot] = hr_link_journals_end(links[slot]);
    }
    if (status || (status = hr_draw_random(label->pool_id, sizeof label->pool_id)) ||
        (status = hr_pool_file_write(pool, NULL, true)))
        return status;
    if ((status = label_all(channel)))
        unlink(pool->path);
    return status;
}

int hr_pool_create_with(const char *path, const char *const *members, const char *const *domains,
                        uint32_t count, unsigned flags, hr_member_opener *open_member) {
    if (flags & ~(unsigned)HR_POOL_FORCE)
        return hr_set_error(-EINVAL, "hr_pool_create: the only flag is HR_POOL_FORCE");
    hr_drives *pool = NULL;
    int status = hr_drives_new(path, HR_WRITE, NULL, HR_AUTO, open_member, &pool);
    if (status)
        return status;
    hr_io_channel channel;
    if (!(status = hr_io_channel_open(pool, &channel)))
        status = create(&channel, members, domains, count, flags & HR_POOL_FORCE);
    hr_io_channel_close(&channel);
    hr_drives_free(pool);
    return status;
}

int hr_pool_create(const char *path, const char *const *members, const char *const *domains,
                   uint32_t count, unsigned flags) {
    return hr_pool_create_with(path, members, domains, count, flags, hr_backend_open);
}

int hr_pool_import(const char *path, const char *const *members, uint32_t count) {
    hr_drives *pool = NULL;
    int status = hr_drives_new(path, HR_READ, NULL, HR_AUTO, hr_backend_open, &pool);
    if (status)
        return status;
    hr_io_channel channel;
    hr_link *links[HR_MAX_POOL_MEMBERS];
    if (!(status = hr_io_channel_open(pool, &channel)) &&
        !(status = open_all(pool, members, count, links)) &&
        !(status = hr_assemble(&channel, links, count, NULL)))
        status = hr_pool_file_write(pool, NULL, true);
    hr_io_channel_close(&channel);
    hr_drives_free(pool);
    return status;
}
