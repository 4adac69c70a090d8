/* Becoming one of a pool's writers, and ceasing to be one. */
#ifndef HEADRACE_BACKEND_VOLUME_TAKEOVER_H
#define HEADRACE_BACKEND_VOLUME_TAKEOVER_H

#include "backend/volume/io_batch.h"

/* Takes a journal's lease, recovers from crashes, upgrades an older format, and commits a label
 * that lists this writer. Sets `moved` if it failed because the pool has changed since it was read:
 * then read it again. */
int hr_take_over(hr_io_channel *channel, const hr_waiter *waiter, bool *moved);

/* Commits a label that no longer does, unless a member is unsettled. */
int hr_sign_off(hr_drives *pool);

#endif
