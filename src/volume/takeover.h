/* Becoming the writer of a pool that has been assembled. */
#ifndef HEADRACE_VOLUME_TAKEOVER_H
#define HEADRACE_VOLUME_TAKEOVER_H

#include "volume/errand.h"

/* Takes the lease, replays the journal, and commits a label in the present format. Gives -EBUSY
 * with `*moved` set if another writer has been at the pool since it was assembled. */
int hr_take_over(hr_hand *hand, bool *moved);

#endif
