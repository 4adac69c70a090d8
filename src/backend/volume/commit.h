/* Transactions, which take a batch to the members:
 *
 *   1. Write the blocks that have never been written in place, since nothing refers to them yet.
 *      Write the other blocks, and the pages, to the journal. Flush.
 *   2. If a member was skipped, commit a label that calls its pieces stale.
 *   3. Write the commit marks. Flush. The writes are now durable.
 *   4. Write the journal's blocks in place. The next flush makes them durable there.
 *
 * If a member drops out before step 3, or the label shows that another writer has lost one, the
 * transaction starts again without it. Bands whose pages are shared with other writers get
 * transactions of their own (holding.h).
 *
 * A writer that lacks memory leaves nobody out: once it has begun to write records, it stops for
 * good, as if it had crashed. */
#ifndef HEADRACE_BACKEND_VOLUME_COMMIT_H
#define HEADRACE_BACKEND_VOLUME_COMMIT_H

#include "backend/volume/batch.h"
#include "backend/volume/journal.h"

/* A transaction's writes to one band. */
typedef struct hr_band_write {
    uint32_t first; /* of the batch's sorted chunks */
    uint32_t end;
    hr_spot spot;
    const hr_page *page; /* the new one, in the records */
    const hr_page *map;  /* the extent's new map, for one of the bands that are new to it */
    bool is_new;
    int status;
} hr_band_write;

typedef struct hr_committer {
    hr_io_channel channel;
    hr_records records;
    const hr_dirty_batch *batch;
    uint64_t out; /* the members that this attempt skips */
    hr_band_write *bands;
    uint32_t band_count;
    bool shares;    /* Those bands change shared pages, */
    bool may_share; /* and it has the label's lock for that. */
} hr_committer;

/* One stripe's share of a batch. */
typedef struct hr_stripe_write {
    hr_spot spot;
    const hr_dirty_chunk *chunks[HR_MAX_WIDTH]; /* for each data role, or NULL */
    uint32_t rows[HR_MAX_WIDTH];                /* that change, for each role */
    uint32_t end;                               /* the first sorted chunk after the stripe */
} hr_stripe_write;

/* ---- commit.c ---- */

/* A failure freezes the pool. */
void hr_committer_open(hr_drives *pool, hr_committer *committer);
void hr_committer_close(hr_committer *committer);

/* A volume whose writes cannot be committed fails. */
void hr_commit(hr_committer *committer, hr_dirty_batch *batch);

/* ---- band_write.c ---- */

void hr_stripe_write_at(const hr_dirty_batch *batch, uint32_t first, hr_stripe_write *write);

/* Step 1 for one band, but for the writing of the records. Fits hr_pool_workers_spread(). */
void hr_band_prepare(hr_io_channel *channel, void *committer, uint32_t index);

/* Seals the next version of a page, and adds its copies to the records. Returns one, or NULL. */
const hr_page *hr_journal_page(hr_committer *committer, const hr_spot *spot, hr_page *page);

#endif
