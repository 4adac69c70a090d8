/* The sessions that have led to a label. Copies of a pool share its id, and count the same epochs,
 * but each writer of each has a session of its own. */
#ifndef HEADRACE_BACKEND_VOLUME_HISTORY_H
#define HEADRACE_BACKEND_VOLUME_HISTORY_H

#include "backend/volume/drives.h"

/* Gives a label of format 1 the history of one nameless session, from the start. */
void hr_history_assume(hr_label *label);

/* Whether the session's label of that epoch is `label`, or came before it. */
bool hr_history_has(const hr_label *label, uint64_t session, uint64_t epoch);

/* Whether `other` has been committed by a writer of which `label` knows nothing, although its
 * history reaches back that far. */
bool hr_history_forks(const hr_label *label, const hr_label *other);

/* Enters a session's epoch in the pool's label. To make room it forgets the oldest session, but
 * none by which an absent member will be known on its return. */
void hr_history_record(hr_drives *pool, uint64_t session, uint64_t epoch);

#endif
