#include "backend/volume/space.h"

/* Calls `visit` for every piece of every volume. */
static void each_piece(const hr_drives *pool,
                       void (*visit)(void *state, uint32_t slot, uint32_t index, bool stale),
                       void *state) {
    for (uint32_t v = 0; v < pool->label.volume_count; ++v)
        for (uint32_t e = 0; e < pool->volumes[v]->entry.extent_count; ++e) {
            hr_spot spot = hr_spot_in(pool->volumes[v], e, 0);
            for (uint32_t piece = 0; piece < spot.volume->width; ++piece)
                visit(state, hr_piece_member(&spot, piece),
                      spot.extent->places[piece] % HR_MAX_PIECES,
                      hr_stale_pieces(&spot) >> piece & 1);
        }
}

typedef struct usage_count {
    uint32_t slot;
    hr_usage usage;
} usage_count;

static void count_piece(void *state, uint32_t slot, uint32_t index, bool stale) {
    usage_count *count = state;
    if (slot != count->slot)
        return;
    count->usage.used += 1;
    count->usage.stale += stale;
    count->usage.end = MAX(count->usage.end, index + 1);
}

hr_usage hr_usage_of(const hr_drives *pool, uint32_t slot) {
    usage_count count = {.slot = slot};
    each_piece(pool, count_piece, &count);
    return count.usage;
}

typedef struct place_list {
    uint32_t *places; /* NULL while counting */
    size_t count;
} place_list;

static void list_place(void *state, uint32_t slot, uint32_t index, bool stale) {
    (void)stale;
    place_list *list = state;
    if (list->places)
        list->places[list->count] = slot << HR_PLACE_MEMBER_SHIFT | index;
    ++list->count;
}

static int compare_places(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

int hr_space_find_overlap(const hr_drives *pool, bool *overlaps) {
    place_list list = {0};
    each_piece(pool, list_place, &list);
    list = (place_list){.places = calloc(list.count + 1, sizeof *list.places)};
    if (!list.places)
        return hr_no_memory();
    each_piece(pool, list_place, &list);
    qsort(list.places, list.count, sizeof *list.places, compare_places);
    *overlaps = false;
    for (size_t i = 1; i < list.count; ++i)
        *overlaps |= list.places[i] == list.places[i - 1];
    free(list.places);
    return 0;
}

static void mark_taken(void *state, uint32_t slot, uint32_t index, bool stale) {
    (void)stale;
    hr_space *space = state;
    space->free[slot] -= space->free[slot] > 0;
    space->taken[slot][index] = true;
}

int hr_space_survey(const hr_drives *pool, hr_space *space) {
    *space = (hr_space){.pool = pool};
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        const hr_member_entry *member = &pool->members[slot];
        if (!(space->taken[slot] = calloc(member->piece_count + 1, sizeof(bool))))
            return hr_no_memory();
        space->free[slot] = hr_out(pool) >> slot & 1 ? 0 : member->piece_count;
        uint32_t *first = &space->domain[slot];
        while (*first < slot && !hr_same_domain(member->domain, pool->members[*first].domain))
            ++*first;
    }
    each_piece(pool, mark_taken, space);
    return 0;
}

void hr_space_release(hr_space *space) {
    for (uint32_t slot = 0; slot < HR_MAX_POOL_MEMBERS; ++slot)
        free(space->taken[slot]);
}

uint32_t hr_space_domains(const hr_space *space) {
    uint64_t domains = 0;
    for (uint32_t slot = 0; slot < space->pool->label.member_count; ++slot)
        domains |= (~hr_out(space->pool) >> slot & 1) << space->domain[slot];
    return hr_bits(domains);
}

/* One extent's choice. With nothing to protect, a plain stripe's groups are single members. */
typedef struct choice {
    const hr_space *space;
    uint32_t group[HR_MAX_POOL_MEMBERS];
    uint32_t uses[HR_MAX_POOL_MEMBERS]; /* These two are for each group. */
    uint64_t room[HR_MAX_POOL_MEMBERS];
} choice;

/* Drawing on the emptiest domains first leaves the least that no extent can use. */
static bool is_better(const choice *so_far, uint32_t slot, uint32_t other) {
    uint32_t a = so_far->group[slot];
    uint32_t b = so_far->group[other];
    if (a == b)
        return so_far->space->free[slot] > so_far->space->free[other];
    if (!so_far->space->packs && so_far->uses[a] != so_far->uses[b])
        return so_far->uses[a] < so_far->uses[b];
    return so_far->room[a] * (so_far->uses[b] + 1) > so_far->room[b] * (so_far->uses[a] + 1);
}

bool hr_space_take(hr_space *space, const hr_volume_entry *entry, uint32_t *places) {
    uint32_t count = space->pool->label.member_count;
    uint32_t maximum = hr_max_on_member(space->pool, entry);
    choice so_far = {.space = space};
    for (uint32_t slot = 0; slot < count; ++slot) {
        so_far.group[slot] = entry->parity ? space->domain[slot] : slot;
        so_far.room[so_far.group[slot]] += space->free[slot];
    }
    for (uint32_t piece = 0; piece < entry->data + entry->parity; ++piece) {
        uint32_t best = count;
        for (uint32_t slot = 0; slot < count; ++slot)
            if (space->free[slot] && so_far.uses[so_far.group[slot]] < maximum &&
                (best == count || is_better(&so_far, slot, best)))
                best = slot;
        if (best == count)
            return false;
        while (space->taken[best][space->next[best]])
            ++space->next[best];
        places[piece] = best << HR_PLACE_MEMBER_SHIFT | space->next[best]++;
        --space->free[best];
        ++so_far.uses[so_far.group[best]];
    }
    return true;
}
