/* What a sole writer changes as it opens the pool: the format, the term and the journals.
 *
 * Adding journals takes two commits. A crash can leave the first on members that some hosts
 * miss, and those hosts heed neither the leases nor the flags of the new journals. So it keeps
 * the old count in `old_journal_count`, unless that is set already. A writer that has committed
 * such a label commits another, with 0 there.
 *
 * A pool of format 1 is upgraded by committing a label of version 2, with `piece_count` lowered
 * where that frees room for the labels' copies and for more journals, whose leases are blanked
 * first. */
#ifndef HEADRACE_BACKEND_VOLUME_UPGRADE_H
#define HEADRACE_BACKEND_VOLUME_UPGRADE_H

#include "backend/volume/io_batch.h"

/* Fails if the options ask for a number of journals that the pool cannot have. */
int hr_upgrade_check(const hr_drives *pool);

/* Nothing moves, so this is a change of the label like any other, for the caller to commit. Under
 * the label's lock, with every journal replayed. */
int hr_upgrade(hr_io_channel *channel);

#endif
