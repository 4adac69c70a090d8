/* The share table: finding the entry that holds a range, or giving the range one. Everything here
 * is one lane's work, and waits for nothing.
 *
 * All ranges in one unit of a store go to one set, so that set's lock is enough to keep entries
 * from overlapping. References are added under the lock, and dropped without it. */
#ifndef HEADRACE_IMPL_CALLS_SHARE_TABLE_H
#define HEADRACE_IMPL_CALLS_SHARE_TABLE_H

#include "../state.h"

/* An entry's word: a count of references, flags, and above them how often the entry has been freed.
 * A LIVE entry with no references that is not STRANDED is leaving: the thread that dropped the last
 * reference is writing it to the cache, and nobody else changes the word. */
enum {
    HR_ENTRY_REFERENCES = (1 << 24) - 1,
    HR_ENTRY_LIVE = 1 << 24,
    HR_ENTRY_FILLING = 1 << 25,
    HR_ENTRY_FAILED = 1 << 26, /* the fill did, and the entry only lives to say so */
    HR_ENTRY_DIRTY = 1 << 27,
    HR_ENTRY_STRANDED = 1 << 28, /* the last release could not write it */
    HR_ENTRY_GENERATION_SHIFT = 32,
    HR_SHARE_WAYS = 16
};

typedef struct hr_share_entry {
    uint64_t word;
    hr_store_state *store;
    hr_range range;
    int status; /* of the fill */
} hr_share_entry;

typedef struct hr_share_set {
    uint32_t locked;
    hr_share_entry entries[HR_SHARE_WAYS];
} hr_share_set;

/* The sets follow the structure. */
struct hr_share_table {
    hr_state *context;
    uint32_t set_count;
    uint32_t unit_bytes;
};

/* What one or more lanes want. */
typedef struct hr_share_request {
    hr_share_table *table;
    hr_store_state *store;
    hr_range range;
    uint32_t access;
} hr_share_request;

typedef struct hr_share_claim {
    int way;         /* or -EAGAIN, -EBUSY or -ENOSPC */
    uint32_t before; /* the entry's references and flags until then: 0 if it is new */
} hr_share_claim;

HR_INLINE uint32_t hr_entry_references(uint64_t word) {
    return (uint32_t)word & HR_ENTRY_REFERENCES;
}

HR_INLINE uint32_t hr_entry_generation(uint64_t word) {
    return (uint32_t)(word >> HR_ENTRY_GENERATION_SHIFT);
}

HR_INLINE bool hr_entry_is_held(uint64_t word) {
    return word & (HR_ENTRY_REFERENCES | HR_ENTRY_STRANDED);
}

HR_INLINE hr_share_set *hr_share_set_of(const hr_share_request *request) {
    hr_share_table *table = request->table;
    uint64_t unit = request->range.offset / table->unit_bytes;
    uint64_t hash = (unit + request->store->index * 0xD6E8FEB86659FD93ULL) * 0x9E3779B97F4A7C15ULL;
    return (hr_share_set *)(table + 1) + hr_multiply_high(hash, table->set_count);
}

HR_INLINE uint32_t hr_share_dirt(const hr_share_request *request) {
    return request->access == HR_SHARE_WRITE ? HR_ENTRY_DIRTY : 0;
}

/* Adds references to an entry that overlaps the request, and whose word was `word`. */
HR_INLINE hr_share_claim hr_share_join(hr_share_set *set, int way, uint64_t word,
                                       const hr_share_request *request, uint32_t references) {
    hr_share_entry *entry = &set->entries[way];
    const hr_range *range = &request->range;
    bool inside = range->offset >= entry->range.offset &&
                  range->offset + range->bytes <= entry->range.offset + entry->range.bytes;
    hr_share_claim claim = {-EAGAIN, 0};
    while (claim.way == -EAGAIN && hr_entry_is_held(word)) {
        if (!inside || hr_entry_references(word) + references > HR_ENTRY_REFERENCES) {
            claim.way = inside ? -ENOSPC : -EBUSY;
            break;
        }
        uint64_t next = ((word & ~(uint64_t)HR_ENTRY_STRANDED) | hr_share_dirt(request));
        uint64_t seen = hr_atomic_cas64(&entry->word, word, next + references, HR_RELAXED);
        claim.way = seen == word ? way : -EAGAIN;
        claim.before = (uint32_t)word;
        word = seen;
    }
    return claim;
}

HR_INLINE hr_share_claim hr_share_search(hr_share_set *set, const hr_share_request *request,
                                         uint32_t references) {
    const hr_range *range = &request->range;
    hr_share_claim claim = {-ENOSPC, 0};
    HR_ROLLED for (int way = 0; way < HR_SHARE_WAYS; ++way) {
        hr_share_entry *entry = &set->entries[way];
        /* Pairs with hr_share_drop(): the changes of an entry that has gone are in the cache. */
        uint64_t word = hr_atomic_load64(&entry->word, HR_ACQUIRE);
        if (!(word & HR_ENTRY_LIVE)) {
            claim.way = claim.way < 0 ? way : claim.way;
        } else if (!(word & HR_ENTRY_FAILED) && entry->store == request->store &&
                   range->offset < entry->range.offset + entry->range.bytes &&
                   entry->range.offset < range->offset + range->bytes) {
            return hr_share_join(set, way, word, request, references);
        } else if (claim.way < 0 && !hr_entry_is_held(word)) {
            claim.way = -EAGAIN;
        }
    }
    if (claim.way >= 0) {
        hr_share_entry *entry = &set->entries[claim.way];
        entry->store = request->store;
        entry->range = *range;
        hr_atomic_bump64(&entry->word,
                         HR_ENTRY_LIVE | HR_ENTRY_FILLING | hr_share_dirt(request) | references,
                         HR_RELAXED);
    }
    return claim;
}

/* One attempt to take `references` on the request's range. The caller must fill a new entry. */
HR_INLINE hr_share_claim hr_share_try(hr_share_set *set, const hr_share_request *request,
                                      uint32_t references) {
    hr_share_claim claim = {-EAGAIN, 0};
    if (!hr_atomic_load32(&set->locked, HR_RELAXED) &&
        !hr_atomic_swap32(&set->locked, 1, HR_ACQUIRE)) {
        claim = hr_share_search(set, request, references);
        hr_atomic_store32(&set->locked, 0, HR_RELEASE); /* for the swap above */
    }
    return claim;
}

#endif
