/* Whether the members at hand are enough to know that the others hold nothing newer.
 *
 * A writer starts with more than half of the voters, and goes on with half. So two writers always
 * share a member, and a mirror of two outlives either. But with half, only a pool's sole writer
 * may change the label, since two could each have a half. Exactly half is enough to start only
 * where the other half is known to be unable to: the label calls them all absent, or, for a reader,
 * the last writer has left the label and released its lease here. */
#ifndef HEADRACE_BACKEND_VOLUME_QUORUM_H
#define HEADRACE_BACKEND_VOLUME_QUORUM_H

#include "backend/volume/drives.h"

/* Whether those members make a quorum. Any thread may ask. */
bool hr_quorum_holds(const hr_drives *pool, uint64_t members);

/* The same, without the allowance for a writer that has started. */
bool hr_quorum_starts(const hr_drives *pool, uint64_t members);

/* Whether they are enough for this writer to change the label. Under the turn. */
static inline bool hr_quorum_commits(const hr_drives *pool, uint64_t members) {
    return pool->is_sole ? hr_quorum_holds(pool, members) : hr_quorum_starts(pool, members);
}

/* Takes the absent members and the other writers from a label that has been read or stored. */
void hr_quorum_follow_label(hr_drives *pool);

/* The voters as the table has them. Under the turn. */
uint64_t hr_quorum_listed_voters(const hr_drives *pool);

/* Makes those the ones that count. */
void hr_quorum_count_voters(hr_drives *pool);

/* Gives up the members that the options name. */
int hr_quorum_give_up(hr_drives *pool);

/* Decides whether a pool that is being opened has a quorum. `unclaimed` has the members on which no
 * claim stands. */
void hr_quorum_decide(hr_drives *pool, uint64_t unclaimed);

/* Returns -EIO, with the names of the members that are out. */
int hr_quorum_refuse(const hr_drives *pool);

#endif
