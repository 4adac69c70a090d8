/* The members' free pieces, and the choice of them for new extents. Under the turn. */
#ifndef HEADRACE_BACKEND_VOLUME_SPACE_H
#define HEADRACE_BACKEND_VOLUME_SPACE_H

#include "backend/volume/volume.h"

typedef struct hr_space {
    const hr_drives *pool;
    /* A plain stripe is spread evenly, or with this in proportion to the members' room. That is
     * slower, but fills members of different sizes. */
    bool packs;
    uint32_t free[HR_MAX_POOL_MEMBERS];   /* 0 for a member that is out */
    uint32_t next[HR_MAX_POOL_MEMBERS];   /* No free piece lies before this. */
    uint32_t domain[HR_MAX_POOL_MEMBERS]; /* the first member of the same domain */
    bool *taken[HR_MAX_POOL_MEMBERS];
} hr_space;

/* Release it even if this fails. */
int hr_space_survey(const hr_drives *pool, hr_space *space);
void hr_space_release(hr_space *space);

/* Takes the pieces for one extent. Returns false, and takes nothing useful, if there are too
 * few. */
bool hr_space_take(hr_space *space, const hr_volume_entry *entry, uint32_t *places);

/* The most pieces of one extent that a member may have. Its share of one stripe, and two pages,
 * must fit in a record of any journal. */
static inline uint32_t hr_max_on_member(const hr_drives *pool, const hr_volume_entry *entry) {
    uint32_t last = hr_journal_count(&pool->label) - 1;
    return entry->parity ? 1 : (hr_journal_capacity(&pool->label, last) - 2) / HR_ROWS;
}

/* The failure domains that have a member present. */
uint32_t hr_space_domains(const hr_space *space);

static inline bool hr_same_domain(const char *a, const char *b) {
    return *a && strcmp(a, b) == 0;
}

/* What volumes have of one member, in pieces. */
typedef struct hr_usage {
    uint32_t used;
    uint32_t stale;
    uint32_t end; /* No piece from here on is used. */
} hr_usage;

hr_usage hr_usage_of(const hr_drives *pool, uint32_t slot);

/* Finds whether any piece is given out twice. Takes memory for used pieces only, so a table cannot
 * make it take much by claiming large members. */
int hr_space_find_overlap(const hr_drives *pool, bool *overlaps);

#endif
