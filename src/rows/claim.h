/* Giving lines to a tile's misses.
 *
 * Under the default policy, a row that a read asks for the first time is a newcomer: it takes only
 * a line that has not been hit, and moves no clock hand past one that has. So neither a scan nor a
 * batch larger than the cache pushes the hot rows out. A table of fingerprints remembers who has
 * asked, and a row that comes back is admitted as a used one.
 *
 * A narrow row drags a whole line across with it. So such a newcomer takes only an empty line,
 * unless its neighbours are wanted too, and otherwise its own bytes alone are read from RAM. */
#ifndef HEADRACE_ROWS_CLAIM_H
#define HEADRACE_ROWS_CLAIM_H

#include "rows/evict.h"

typedef enum intent {
    TO_COPY, /* to each range's buffer, so that a row can also go past the cache */
    TO_SUM,
    TO_CHANGE,
    TO_REPLACE, /* with each range's buffer, so that a whole line need not be read */
    TO_PREFETCH
} intent;

enum {
    CLAIM_ROUNDS = 3, /* Another warp may take the victim that this one has just written back. */
    SKIP_BITS = 20
};

typedef struct claims {
    uint32_t fresh;   /* slots with a new BUSY line to fill */
    uint32_t refused; /* newcomers for which there is no line */
} claims;

HR_INLINE uint64_t slot_key(const hr_store_state *store, const tile *work, uint32_t slots,
                            uint32_t slot) {
    return has_slot(slots, slot) ? hr_place_of(store, work->ranges[slot].offset).key : HR_NO_KEY;
}

/* Records that the byte was asked for, and returns whether it had been. It goes by the byte and not
 * the line, so that a scan's neighbouring rows do not vouch for each other. */
HR_INLINE bool asked_before(const hr_store_state *store, uint64_t offset) {
    hr_place place = hr_place_of(store, offset);
    uint64_t hash = (place.key << SKIP_BITS | place.skip) * 0xD6E8FEB86659FD93ULL;
    hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93ULL;
    uint32_t fingerprint = (uint32_t)hash | 1;
    return hr_atomic_swap32(&store->ghosts[(hash >> 32) * store->ghost_count >> 32], fingerprint,
                            HR_RELAXED) == fingerprint;
}

HR_INLINE uint32_t find_newcomers(const hr_store_state *store, const tile *work, uint32_t missed) {
    uint32_t newcomers = 0;
    EACH_SLOT (i) {
        uint64_t offset = has_slot(missed, i) ? work->ranges[i].offset : HR_NO_KEY;
        bool alone = hr_count(hr_match(ALL_LANES, offset)) == 1;
        newcomers |= vote(i, has_slot(missed, i) && alone && !asked_before(store, offset));
    }
    return newcomers;
}

/* One lane's claim. A refused newcomer gets -ENOSPC, and any other failure -EAGAIN. */
HR_INLINE hr_claim claim_line(hr_store_state *store, uint64_t key, uint32_t pins, uint32_t mode,
                              intent why) {
    hr_claim claim = {-EAGAIN, HR_CLAIM_FAILED};
    /* Such a claim is put off only by threads that are running. */
    while (mode & HR_CLAIM_UNUSED && claim.line == -EAGAIN)
        claim = hr_table_claim(store, &store->cache, key, pins, mode);
    /* A pinned tier is filled and read only through the lines. */
    if (claim.line == -ENOSPC && why == TO_COPY && !store->host_cache.set_count)
        return claim;
    if (claim.outcome == HR_CLAIM_FAILED)
        claim = hr_table_claim(store, &store->cache, key, pins, mode & ~(uint32_t)HR_CLAIM_UNUSED);
    claim.line = claim.outcome == HR_CLAIM_FAILED ? -EAGAIN : claim.line;
    return claim;
}

HR_INLINE bool is_narrow(const hr_rows_arguments *call) {
    return 2 * call->row_bytes <= call->table.store->line_bytes;
}

HR_INLINE uint32_t newcomer_mode(const hr_rows_arguments *call, uint32_t askers, intent why) {
    bool narrow = why == TO_COPY && askers == 1 && is_narrow(call) &&
                  call->table.store->lists & HR_LISTS_READ;
    return HR_CLAIM_UNUSED | (narrow ? HR_CLAIM_EMPTY : 0);
}

/* Sets the line of each of `missed` to one that is valid or BUSY and, unless this is a prefetch,
 * pinned; or to -EAGAIN or -ENOSPC. It waits for no line. */
HR_INLINE claims tile_claim(const hr_rows_arguments *call, tile *work, uint32_t missed,
                            intent why) {
    hr_store_state *store = call->table.store;
    bool filters = store->cache.policy == HR_POLICY_CLOCK && (why == TO_COPY || why == TO_SUM);
    uint32_t newcomers = filters ? find_newcomers(store, work, missed) : 0;
    claims result = {0, 0};
    for (uint32_t round = 0; missed; ++round) {
        uint32_t victims = 0;
        uint32_t waiting = 0;
        EACH_SLOT (i) {
            if (!in_turn(missed, i))
                continue;
            uint64_t key = slot_key(store, work, missed, i);
            uint32_t askers = hr_match(ALL_LANES, key);
            uint32_t mode =
                (why == TO_PREFETCH ? HR_CLAIM_PREFETCH : 0) | (round ? HR_CLAIM_AGAIN : 0) |
                (has_slot(newcomers, i) ? newcomer_mode(call, hr_count(askers), why) : 0);
            hr_claim claim = {-EAGAIN, HR_CLAIM_FAILED};
            if (key != HR_NO_KEY && hr_leads(askers)) {
                claim =
                    claim_line(store, key, why == TO_PREFETCH ? 0 : hr_count(askers), mode, why);
                if (claim.outcome != HR_CLAIM_UNCLEAN)
                    hr_cache_count(store, claim, hr_count(askers), mode);
            }
            if (claim.outcome == HR_CLAIM_NEW && filters && !has_slot(newcomers, i))
                hr_atomic_or64(&store->cache.lines[claim.line].word, HR_LINE_USED, HR_RELAXED);
            hr_converge(ALL_LANES);
            bool evicts = claim.outcome == HR_CLAIM_UNCLEAN;
            bool waits = hr_ballot(ALL_LANES, evicts) & askers;
            int line = (int)hr_shuffle(ALL_LANES, (uint32_t)claim.line, hr_first(askers));
            if (key != HR_NO_KEY)
                work->lines[i] = waits && !evicts ? -EAGAIN : line;
            victims |= vote(i, evicts);
            waiting |= vote(i, waits);
            result.fresh |= vote(i, claim.outcome == HR_CLAIM_NEW);
            result.refused |= vote(i, line == -ENOSPC);
        }
        bool freed = victims && tile_write_back(call, work, victims);
        missed = freed && round + 1 < CLAIM_ROUNDS ? waiting : 0;
        if (why == TO_PREFETCH && victims && !missed && hr_leads(ALL_LANES))
            hr_tally(store, HR_COUNT_PREFETCHES_DROPPED, hr_count(victims));
    }
    return result;
}

#endif
