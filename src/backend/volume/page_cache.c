/* A set-associative cache. Each set has a sequence lock, so that a hit writes to no shared line. */
#include <sched.h>
#include <stddef.h>

#include "backend/volume/pages.h"

enum {
    WAYS = 4,
    PAGE_WORDS = sizeof(hr_page) / sizeof(uint32_t),
    HEADER_WORDS = offsetof(hr_page, words) / sizeof(uint32_t)
};

typedef struct page_set {
    atomic_uint sequence; /* odd while the set is being changed */
    atomic_uint puts;
    uint32_t victim;
    struct {
        _Atomic uint64_t volume_id;
        _Atomic uint64_t number; /* from 1 */
    } keys[WAYS];
} page_set;

struct hr_page_cache {
    uint64_t set_count;
    page_set *sets;
    atomic_uint (*pages)[PAGE_WORDS];
};

typedef struct key {
    uint64_t volume_id;
    uint64_t number;
    page_set *set;
    atomic_uint (*ways)[PAGE_WORDS];
} key;

int hr_page_cache_create(uint64_t bytes, hr_page_cache **cache) {
    hr_page_cache *made = *cache = calloc(1, sizeof *made);
    if (!made)
        return hr_no_memory();
    made->set_count = MAX(bytes / (WAYS * sizeof(hr_page) + sizeof(page_set)), 1);
    made->sets = calloc(made->set_count, sizeof(page_set));
    made->pages = calloc(made->set_count * WAYS, sizeof *made->pages);
    return made->sets && made->pages ? 0 : hr_no_memory();
}

void hr_page_cache_free(hr_page_cache *cache) {
    if (!cache)
        return;
    free(cache->sets);
    free((void *)cache->pages);
    free(cache);
}

/* Neighbouring pages go to neighbouring sets, so a volume that fits has no conflicts. */
static key key_of(const hr_volume *volume, uint64_t extent, uint32_t index) {
    const hr_page_cache *cache = volume->pool->pages;
    uint64_t number = 1 + extent * (volume->extent_bands + 1) + index;
    uint64_t set = (volume->entry.id + number) % cache->set_count;
    return (key){volume->entry.id, number, &cache->sets[set], &cache->pages[set * WAYS]};
}

/* Returns WAYS if the page is not there. */
static uint32_t find(const key *wanted) {
    uint32_t way = 0;
    while (way < WAYS && (atomic_load_explicit(&wanted->set->keys[way].number,
                                               memory_order_acquire) != wanted->number ||
                          atomic_load_explicit(&wanted->set->keys[way].volume_id,
                                               memory_order_acquire) != wanted->volume_id))
        ++way;
    return way;
}

/* The acquires pair with the releases in insert(): whoever sees a part of a change also sees that
 * the sequence has moved. */
static bool copy_out(const key *wanted, uint32_t first, uint32_t count, uint32_t *words) {
    uint32_t before = atomic_load_explicit(&wanted->set->sequence, memory_order_acquire);
    uint32_t way = find(wanted);
    if (way == WAYS || before % 2)
        return false;
    for (uint32_t i = 0; i < count; ++i)
        words[i] = atomic_load_explicit(&wanted->ways[way][first + i], memory_order_acquire);
    return atomic_load_explicit(&wanted->set->sequence, memory_order_relaxed) == before;
}

bool hr_page_peek(const hr_spot *spot, uint32_t index, uint32_t first, uint32_t count,
                  uint32_t *words, uint32_t *stamp) {
    key wanted = key_of(spot->volume, spot->extent_index, index);
    *stamp = atomic_load_explicit(&wanted.set->puts, memory_order_acquire);
    return copy_out(&wanted, HEADER_WORDS + first, count, words);
}

bool hr_page_get(const hr_spot *spot, uint32_t index, hr_page *page) {
    key wanted = key_of(spot->volume, spot->extent_index, index);
    uint32_t words[PAGE_WORDS];
    if (!copy_out(&wanted, 0, PAGE_WORDS, words))
        return false;
    memcpy(page, words, sizeof *page);
    return true;
}

static bool try_lock(page_set *set, uint32_t *sequence) {
    uint32_t seen = atomic_load_explicit(&set->sequence, memory_order_relaxed);
    *sequence = seen;
    return seen % 2 == 0 &&
           atomic_compare_exchange_strong_explicit(&set->sequence, &seen, seen + 1,
                                                   memory_order_acquire, memory_order_relaxed);
}

/* An offer, which has a stamp, is not worth waiting for. */
static void insert(const hr_volume *volume, const hr_page *page, const uint32_t *stamp) {
    key wanted = key_of(volume, page->extent, page->index);
    page_set *set = wanted.set;
    uint32_t sequence = 0;
    for (; !try_lock(set, &sequence); sched_yield())
        if (stamp)
            return;
    uint32_t way = find(&wanted);
    if (!stamp)
        atomic_fetch_add_explicit(&set->puts, 1, memory_order_release);
    if (!stamp ||
        (way == WAYS && atomic_load_explicit(&set->puts, memory_order_relaxed) == *stamp)) {
        way = way < WAYS ? way : set->victim++ % WAYS;
        atomic_store_explicit(&set->keys[way].volume_id, wanted.volume_id, memory_order_release);
        atomic_store_explicit(&set->keys[way].number, wanted.number, memory_order_release);
        for (size_t i = 0; i < PAGE_WORDS; ++i) {
            uint32_t word = 0;
            memcpy(&word, (const char *)page + i * sizeof word, sizeof word);
            atomic_store_explicit(&wanted.ways[way][i], word, memory_order_release);
        }
    }
    atomic_store_explicit(&set->sequence, sequence + 2, memory_order_release);
}

void hr_page_cache_forget(const hr_volume *volume) {
    const hr_page_cache *cache = volume->pool->pages;
    for (page_set *set = cache->sets; set < cache->sets + cache->set_count; ++set) {
        uint32_t sequence = 0;
        while (!try_lock(set, &sequence))
            sched_yield();
        atomic_fetch_add_explicit(&set->puts, 1, memory_order_release);
        for (uint32_t way = 0; way < WAYS; ++way)
            if (atomic_load_explicit(&set->keys[way].volume_id, memory_order_relaxed) ==
                volume->entry.id)
                atomic_store_explicit(&set->keys[way].number, 0, memory_order_release);
        atomic_store_explicit(&set->sequence, sequence + 2, memory_order_release);
    }
}

void hr_page_put(const hr_volume *volume, const hr_page *page) {
    insert(volume, page, NULL);
}

void hr_page_offer(const hr_volume *volume, const hr_page *page, uint32_t stamp) {
    insert(volume, page, &stamp);
}
