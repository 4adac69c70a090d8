#include "backend/volume/quorum.h"

static bool is_enough(const hr_drives *pool, uint64_t members, bool half_suffices) {
    uint64_t voters = atomic_load_explicit(&pool->voters, memory_order_relaxed);
    uint32_t votes = 2 * hr_bits(members & voters);
    uint64_t owners = atomic_load_explicit(&pool->owners, memory_order_relaxed);
    /* Members that are only now coming in cannot go on without those that may not know of it. */
    if (owners)
        half_suffices = !(owners & ~members) || (half_suffices && owners & members);
    return votes && votes + half_suffices > hr_bits(voters);
}

bool hr_quorum_holds(const hr_drives *pool, uint64_t members) {
    return is_enough(pool, members,
                     atomic_load_explicit(&pool->half_suffices, memory_order_relaxed));
}

bool hr_quorum_starts(const hr_drives *pool, uint64_t members) {
    return is_enough(pool, members, false);
}

void hr_quorum_follow_label(hr_drives *pool) {
    pool->stored_absent = 0;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        pool->stored_absent |= (uint64_t)(pool->members[slot].absent_since != 0) << slot;
    uint64_t voters = atomic_load_explicit(&pool->voters, memory_order_relaxed);
    atomic_store_explicit(&pool->owners, voters & ~pool->stored_absent, memory_order_relaxed);
    pool->is_sole = !hr_other_writers(pool);
}

uint64_t hr_quorum_listed_voters(const hr_drives *pool) {
    uint64_t voters = 0;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        voters |= (uint64_t)!pool->members[slot].is_given_up << slot;
    return voters;
}

void hr_quorum_count_voters(hr_drives *pool) {
    atomic_store_explicit(&pool->voters, hr_quorum_listed_voters(pool), memory_order_relaxed);
}

int hr_quorum_give_up(hr_drives *pool) {
    for (const char *const *name = pool->options.give_up; name && *name; ++name) {
        uint32_t slot = 0;
        int status = hr_member_find(pool, *name, &slot);
        if (status)
            return status;
        if (!(hr_out(pool) >> slot & 1))
            return hr_set_error(-EINVAL, "cannot give up member %u, '%s': it is present", slot + 1,
                                hr_link_at(pool, slot)->shown);
        pool->gives_up |= !pool->members[slot].is_given_up;
        pool->members[slot].is_given_up = true;
    }
    return 0;
}

void hr_quorum_decide(hr_drives *pool, uint64_t unclaimed) {
    uint64_t present = 0;
    bool is_wanted = pool->options.give_up && *pool->options.give_up;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        bool is_present = !(hr_out(pool) >> slot & 1);
        present |= (uint64_t)is_present << slot;
        /* Members that were given up have never heard of it, so the pool file speaks for them. */
        is_wanted |= is_present && !hr_link_at(pool, slot)->is_given_up;
    }
    hr_quorum_count_voters(pool);
    hr_quorum_follow_label(pool);
    /* Others release claims on members that a writer has lost, but those still list that writer. */
    bool is_closed = !(present & ~unclaimed) && !hr_journals_in_use(pool);
    atomic_store_explicit(&pool->half_suffices, !pool->writable && is_closed, memory_order_relaxed);
    pool->lacks_quorum = !is_wanted || !hr_quorum_holds(pool, present);
}

int hr_quorum_refuse(const hr_drives *pool) {
    char names[HR_MESSAGE_BYTES] = "";
    hr_drives_name_members(pool, hr_out(pool), names, sizeof names);
    return hr_set_error(
        -EIO,
        "the pool '%s' has no quorum, so it may be out of date. Bring members back, "
        "or give them up with 'headrace pool recover --force POOL MEMBER...'. It "
        "lacks %s",
        pool->path, names);
}
