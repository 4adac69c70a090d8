/* Pages on the members. */
#include "backend/volume/pages.h"

#include "backend/volume/holding.h"

typedef struct page_search {
    hr_io_channel *channel;
    const hr_spot *spot;
    uint32_t index;
    hr_page *page;
    uint32_t bad; /* the pieces whose copies are unreadable, damaged or old */
    uint32_t silent;
    bool mismatched;
    bool versions_differ;
} page_search;

void hr_page_blank(const hr_spot *spot, uint32_t index, hr_page *page) {
    *page = (hr_page){
        .index = index, .volume_id = spot->volume->entry.id, .extent = spot->extent_index};
}

bool hr_page_is_sound(const hr_spot *spot, uint32_t index, const hr_page *page) {
    return page->volume_id == spot->volume->entry.id && page->extent == spot->extent_index &&
           page->index == index && hr_is_sealed(page, sizeof *page);
}

static int read_copies(void *state, hr_attempt *how) {
    page_search *search = state;
    const hr_spot *spot = search->spot;
    uint32_t copies = spot->volume->entry.parity + 1;
    /* Every other block, so that no two calls merge. */
    int status =
        hr_io_batch_renew(spot->volume->pool, &search->channel->side, hr_bytes_of(2ULL * copies));
    if (status)
        return status;
    hr_io_batch *batch = search->channel->side;
    uint32_t pieces[HR_MAX_PARITY + 1] = {0};
    search->bad = search->silent = 0;
    for (uint32_t copy = 0; copy < copies; ++copy) {
        uint32_t piece = hr_page_piece(spot->volume, search->index, copy);
        search->silent |= how->silent & 1U << piece;
        if (how->avoid >> piece & 1)
            continue;
        pieces[batch->count] = piece;
        hr_io_batch_add(batch, HR_IO_READ, hr_piece_link(spot, piece),
                        hr_page_block(spot, search->index, piece), 1,
                        batch->memory + hr_bytes_of(2ULL * copy));
    }
    if ((status = hr_io_batch_run(search->channel, batch, how->patience)))
        return status;
    const hr_page *best = NULL;
    uint32_t newest = 0;
    for (uint32_t i = 0; i < batch->count; ++i) {
        const hr_page *copy = batch->calls[i].io.buffer;
        int error = hr_call_status(&batch->calls[i]);
        how->timed_out |= (uint32_t)(error == -ETIMEDOUT) << pieces[i];
        search->bad |= 1U << pieces[i];
        bool sound = !error && hr_page_is_sound(spot, search->index, copy);
        search->mismatched |= !error && !sound;
        search->versions_differ |= sound && best && copy->version != best->version;
        if (!sound || (best && copy->version < best->version))
            continue;
        newest = (best && copy->version == best->version ? newest : 0) | 1U << pieces[i];
        best = copy;
    }
    search->bad &= ~newest;
    if (best)
        *search->page = *best;
    return best ? 0 : -EIO;
}

int hr_page_store(hr_io_channel *channel, const hr_spot *spot, const hr_page *page, uint32_t pieces,
                  hr_link *instead) {
    int status = hr_io_batch_renew(channel->pool, &channel->side, sizeof *page);
    if (status)
        return status;
    memcpy(channel->side->memory, page, sizeof *page);
    for (uint32_t copy = 0; copy <= spot->volume->entry.parity; ++copy) {
        uint32_t piece = hr_page_piece(spot->volume, page->index, copy);
        if (pieces >> piece & 1)
            hr_io_batch_add(channel->side, HR_IO_WRITE,
                            instead ? instead : hr_piece_link(spot, piece),
                            hr_page_block(spot, page->index, piece), 1, channel->side->memory);
    }
    return hr_io_batch_run(channel, channel->side, HR_PATIENT);
}

static int load_stored(hr_io_channel *channel, const hr_spot *spot, uint32_t index, bool thorough,
                       hr_page *page, hr_block_counts *counts) {
    page_search search = {.channel = channel, .spot = spot, .index = index, .page = page};
    int status = hr_persist(spot, thorough, read_copies, &search);
    bool is_suspect = search.versions_differ || (search.mismatched && (status || counts));
    int moved = is_suspect ? hr_explain_mismatch(channel, spot->volume) : 0;
    if (moved)
        return moved;
    bool repairs = !status && search.bad && channel->pool->writable &&
                   !atomic_load_explicit(&channel->pool->frozen, memory_order_relaxed) &&
                   hr_page_store(channel, spot, page, search.bad, NULL) == 0;
    for (uint32_t bad = search.bad | search.silent; bad;) {
        uint32_t piece = hr_take_bit(&bad);
        hr_link *link = hr_piece_link(spot, piece);
        hr_count_bad_blocks(
            link, 1, repairs && search.bad >> piece & 1 && !hr_io_batch_status(channel->side, link),
            counts);
    }
    if (!status)
        hr_page_put(spot->volume, page);
    return status;
}

static bool get_edge(const hr_spot *spot, uint32_t index, hr_page *page) {
    const hr_page *edge = hr_edge_find(spot, index);
    if (!edge)
        return false;
    *page = *edge;
    hr_page_put(spot->volume, page);
    return true;
}

/* `page` has the extent's map. */
static int load_band(hr_io_channel *channel, const hr_spot *spot, uint32_t index, bool thorough,
                     hr_page *page, hr_block_counts *counts) {
    if (hr_map_has(page, index - 1))
        return load_stored(channel, spot, index, thorough, page, counts);
    hr_page_blank(spot, index, page);
    hr_page_put(spot->volume, page);
    return 0;
}

int hr_page_load(hr_io_channel *channel, const hr_spot *spot, uint32_t index, hr_page_source source,
                 hr_page *page, hr_block_counts *counts) {
    bool thorough = source == HR_PAGE_EVERY_COPY;
    if (get_edge(spot, index, page) || (source == HR_PAGE_CACHED && hr_page_get(spot, index, page)))
        return 0;
    if (!index)
        return load_stored(channel, spot, 0, thorough, page, counts);
    int status = get_edge(spot, 0, page) || hr_page_get(spot, 0, page)
                     ? 0
                     : load_stored(channel, spot, 0, false, page, counts);
    return status ? status : load_band(channel, spot, index, thorough, page, counts);
}

int hr_page_load_anew(hr_io_channel *channel, const hr_spot *spot, uint32_t index, hr_page *page) {
    int status = load_stored(channel, spot, 0, false, page, NULL);
    return status || !index ? status : load_band(channel, spot, index, false, page, NULL);
}
