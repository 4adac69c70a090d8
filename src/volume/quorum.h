/* Whether the members at hand are enough to know that the others hold nothing newer.
 *
 * A writer starts with more than half of the voters, and goes on with half. So two writers always
 * share a member, and a mirror of two outlives either. Exactly half is enough to start only where
 * the other half is known to be unable to: the label calls them all absent, or, for a reader, the
 * last writer has released its lease here. */
#ifndef HEADRACE_VOLUME_QUORUM_H
#define HEADRACE_VOLUME_QUORUM_H

#include "volume/drives.h"

/* Whether those members make a quorum. Any thread may ask. */
bool hr_quorum_holds(const hr_drives *pool, uint64_t members);

/* Takes the voters from the table, after it has changed. */
void hr_quorum_count_voters(hr_drives *pool);

/* Gives up the members that the options name. */
int hr_quorum_give_up(hr_drives *pool);

/* Decides whether a pool that is being opened has a quorum. `unclaimed` has the members on which no
 * claim stands. */
void hr_quorum_decide(hr_drives *pool, uint64_t unclaimed);

/* Returns -EIO, with the names of the members that are out. */
int hr_quorum_refuse(const hr_drives *pool);

#endif
