/* A writer's journal. Each member has a record of the blocks that a transaction will overwrite on
 * it, so the journal has the redundancy of the volumes that it serves. A commit mark on any member
 * proves that every member's record is durable, and that the transaction before is durable in
 * place. Only the last transaction therefore ever needs replaying, and two slots are enough. */
#ifndef HEADRACE_BACKEND_VOLUME_JOURNAL_H
#define HEADRACE_BACKEND_VOLUME_JOURNAL_H

#include "backend/volume/io_batch.h"

/* The records of the transaction that is being made. */
typedef struct hr_records {
    hr_io_batch *io_batch; /* Its memory has one record for each member. */
    atomic_uint counts[HR_MAX_POOL_MEMBERS];
} hr_records;

int hr_records_begin(hr_drives *pool, hr_records *records);

/* Copies in blocks for a member, from any thread, and returns the copy; NULL if it is full. */
const void *hr_records_add(hr_records *records, uint32_t slot, uint64_t block, uint32_t count,
                           const void *data);

/* Writes the records as those of the next transaction, and flushes. */
int hr_records_write(hr_io_channel *channel, hr_records *records);

/* Commits the next transaction. */
int hr_journal_mark(hr_io_channel *channel);

/* Writes the records' blocks in place. */
int hr_records_apply(hr_io_channel *channel, hr_records *records);

/* Finds the last transaction that a member has a mark for. */
int hr_journal_find(hr_io_channel *channel, uint32_t journal, hr_patience patience,
                    hr_progress *found);

/* Writes its last transaction's mark to the members that lack it, and flushes. */
int hr_journal_spread_mark(hr_io_channel *channel, uint32_t journal, hr_progress last);

/* Makes its last transaction durable in place, and empties it in the label, which is for the caller
 * to commit. Under the label's lock. */
int hr_journal_settle(hr_io_channel *channel, uint32_t journal);

/* Whether `found`, of `bytes`, starts the record or the mark that the other arguments describe. */
bool hr_journal_header_is(const hr_journal_header *found, size_t bytes, const char *magic,
                          hr_debt transaction, uint64_t member_id);

/* The block numbers that follow a record's header. */
static inline uint64_t *hr_record_index(uint8_t *record) {
    return (uint64_t *)(record + sizeof(hr_journal_header));
}

static inline uint64_t hr_record_block(const hr_drives *pool, uint32_t slot, uint32_t journal,
                                       uint64_t sequence) {
    return hr_mark_block(&pool->label, hr_link_at(pool, slot), journal, sequence % 2) + 1;
}

static inline bool hr_takes_part(const hr_drives *pool, uint32_t journal, uint32_t slot) {
    return !((pool->absences[journal].members | hr_out(pool)) >> slot & 1);
}

/* Those that may have a transaction. Format 1 does not say whether its journal is in use. */
static inline uint64_t hr_journals_to_read(const hr_drives *pool) {
    return hr_journal_count(&pool->label) == 1 ? 1 : hr_journals_in_use(pool);
}

#endif
