/* Pages of checksums, and the bounded cache of them. */
#ifndef HEADRACE_BACKEND_VOLUME_PAGES_H
#define HEADRACE_BACKEND_VOLUME_PAGES_H

#include "backend/volume/attempt.h"

/* ---- page_cache.c ---- */

typedef struct hr_page_cache hr_page_cache;

int hr_page_cache_create(uint64_t bytes, hr_page_cache **cache);
void hr_page_cache_free(hr_page_cache *cache);

/* Copies some of a cached page's words, without a lock. Either way, `stamp` is set for
 * hr_page_offer(). */
bool hr_page_peek(const hr_spot *spot, uint32_t index, uint32_t first, uint32_t count,
                  uint32_t *words, uint32_t *stamp);
bool hr_page_get(const hr_spot *spot, uint32_t index, hr_page *page);

/* Drops a volume's pages, and refuses offers of those that are being read. */
void hr_page_cache_forget(const hr_volume *volume);

/* Caches a page that is known to be current. */
void hr_page_put(const hr_volume *volume, const hr_page *page);

/* Caches a page that was read with no lock, unless a newer one may have been put since `stamp`. */
void hr_page_offer(const hr_volume *volume, const hr_page *page, uint32_t stamp);

/* ---- pages.c ---- */

typedef enum hr_page_source {
    HR_PAGE_CACHED,    /* the cache if it has it */
    HR_PAGE_STORED,    /* the newest of the copies on the members, of which it repairs the others */
    HR_PAGE_EVERY_COPY /* the same, but it waits for slow members too */
} hr_page_source;

/* A page that says that nothing has been written. Its version is 0, and it is not sealed. */
void hr_page_blank(const hr_spot *spot, uint32_t index, hr_page *page);

bool hr_page_is_sound(const hr_spot *spot, uint32_t index, const hr_page *page);

/* Under the turn, or with `in_place` held. A page that is shared with other writers comes from its
 * holding, whatever the source. `counts` may be NULL. */
int hr_page_load(hr_io_channel *channel, const hr_spot *spot, uint32_t index, hr_page_source source,
                 hr_page *page, hr_block_counts *counts);

/* The same from the members alone, for a shared page. Under the label's lock. */
int hr_page_load_anew(hr_io_channel *channel, const hr_spot *spot, uint32_t index, hr_page *page);

/* Writes those of a page's copies that lie on `pieces`, to `instead` if that is not NULL. */
int hr_page_store(hr_io_channel *channel, const hr_spot *spot, const hr_page *page, uint32_t pieces,
                  hr_link *instead);

static inline bool hr_map_has(const hr_page *map, uint32_t band) {
    return map->words[band / 32] >> band % 32 & 1;
}

#endif
