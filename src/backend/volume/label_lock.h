/* The lock under which one writer at a time reads, changes and commits the label.
 *
 * Each journal has a flag on every member, which only the holder of its lease writes. A writer
 * raises its own, flushes, and reads the others. It has the lock if a quorum of the members shows
 * no other raised: of two that both do so, one sees the other on the member that their quorums
 * share. Otherwise it lowers the flag and waits in line, in the order of tickets, which only serve
 * fairness. With the lock it reads the label anew, and it wipes the flag when it is done.
 *
 * The lock has no term of its own. A flag stops counting once its writer has been deposed, and by
 * then all that it wrote has taken effect. tests/model/lease/ranges.pml is a model of this. */
#ifndef HEADRACE_BACKEND_VOLUME_LABEL_LOCK_H
#define HEADRACE_BACKEND_VOLUME_LABEL_LOCK_H

#include "backend/volume/io_batch.h"

/* Under the turn, which must be kept until it is unlocked. Calls may nest. The first takes over
 * what others have committed, so the label is changed only after it, and a volume that this writer
 * does not hold may be gone. */
int hr_label_lock(hr_io_channel *channel);

/* Commits the label if it has changed, and `status` is 0. Returns the first failure. */
int hr_label_unlock(hr_io_channel *channel, int status);

/* A pool with one journal needs no flag, until its lock's holder is about to give it more. */
int hr_label_raise_flag(hr_io_channel *channel);

/* Takes over what others have committed, if there is anything. Under the turn. */
int hr_label_catch_up(hr_io_channel *channel);

#endif
