/* The lock that gives a file one writer, and keeps it from being replaced meanwhile.
 *
 * It belongs to the descriptor, so it also works within one process. */
#ifndef HEADRACE_STORE_WRITER_LOCK_H
#define HEADRACE_STORE_WRITER_LOCK_H

#include <stdbool.h>
#include <stdint.h>

/* Both return 0, -EBUSY, or -ENOLCK if the file system has no locks, and set no error. The first
 * needs a descriptor for writing. The second needs one for reading, and several may hold it. */
int hr_lock_as_writer(int descriptor);
int hr_lock_out_writers(int descriptor);

/* Closing is not enough: a forked child's copy of the descriptor would keep the lock alive. */
void hr_unlock(int descriptor);

/* Whether a writer holds the lock through another descriptor. */
bool hr_has_writer(int descriptor);

/* io_uring can hold a killed writer's file, and so its lock, for some milliseconds after the
 * process has been reaped. Naps and returns true until `*naps`, from 0, says that this is over. */
bool hr_wait_for_writer(uint32_t *naps);

#endif
