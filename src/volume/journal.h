/* The journal. Each member has a record of the blocks that a transaction will overwrite on it, so
 * the journal has the redundancy of the volumes that it serves. A commit mark on any member proves
 * that every member's record is durable, and that the transaction before is durable in place. Only
 * the last transaction therefore ever needs replaying, and two slots are enough. */
#ifndef HEADRACE_VOLUME_JOURNAL_H
#define HEADRACE_VOLUME_JOURNAL_H

#include "volume/errand.h"

/* The records of the transaction that is being made. */
typedef struct hr_records {
    hr_errand *errand; /* Its memory has one record for each member. */
    atomic_uint counts[HR_MOST_POOL_MEMBERS];
} hr_records;

int hr_records_begin(hr_drives *pool, hr_records *records);

/* Copies in blocks for a member, from any thread, and gives the copy; NULL if it is full. */
const void *hr_records_add(hr_records *records, uint32_t slot, uint64_t block, uint32_t count,
                           const void *data);

/* Writes the records as those of the next transaction, and flushes. */
int hr_records_write(hr_hand *hand, hr_records *records);

/* Commits the transaction `sequence`. The members in `marked` have its mark already. */
int hr_journal_mark(hr_hand *hand, uint64_t sequence, uint64_t marked);

/* Writes the records' blocks in place. */
int hr_records_apply(hr_hand *hand, hr_records *records);

/* The last transaction that a member has a mark for, or 0, and the members that have it. */
int hr_journal_find(hr_hand *hand, hr_patience patience, uint64_t *sequence, uint64_t *marked);

/* Gives each link the overlay of what it has yet to replay. One that lacks its record is stale. */
int hr_journal_load(hr_hand *hand);

/* For a writer: replays the overlays, takes returning members back, and advances the epoch. */
int hr_journal_recover(hr_hand *hand);

/* Makes the last transaction durable in place, and commits a label with an empty journal. */
int hr_journal_settle(hr_hand *hand);

#endif
