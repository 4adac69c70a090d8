/* What a sole writer changes as it opens the pool: the format, the term and the journals. */
#ifndef HEADRACE_BACKEND_VOLUME_UPGRADE_H
#define HEADRACE_BACKEND_VOLUME_UPGRADE_H

#include "backend/volume/io_batch.h"

/* Fails if the options ask for a number of journals that the pool cannot have. */
int hr_upgrade_check(const hr_drives *pool);

/* Nothing moves, so this is a change of the label like any other, for the caller to commit. Under
 * the label's lock, with every journal replayed. */
int hr_upgrade(hr_io_channel *channel);

#endif
