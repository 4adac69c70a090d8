/* Recovery: what becomes of the last transaction of a journal whose writer has gone.
 *
 * A reader lays the records over what it reads. A writer:
 *
 *   1. gives the highest mark to the members that lack it, and flushes;
 *   2. writes the records in place, and flushes;
 *   3. if it is the only writer, does the same with the records that returning members owe;
 *   4. commits a label with a new journal id, which says what the missing members owe, and in which
 *      the returning ones are present. */
#ifndef HEADRACE_BACKEND_VOLUME_REPLAY_H
#define HEADRACE_BACKEND_VOLUME_REPLAY_H

#include "backend/volume/io_batch.h"

/* Gives each link an overlay of what it has yet to replay. One that lacks a record is stale. */
int hr_replay_in_memory(hr_io_channel *channel);

/* These two are under the label's lock, and leave the label for the caller to commit. */

/* Writes a journal's last transaction in place, and empties the journal. */
int hr_replay_journal(hr_io_channel *channel, uint32_t journal);

/* The members that the label calls absent, and that work. */
uint64_t hr_returning_members(const hr_drives *pool);

/* Takes those back, once they have replayed what they owe. The pool has no other writer. */
int hr_replay_debts(hr_io_channel *channel);

#endif
