/* Keeps a second writer on this host away from an export. The protocol has no locks. */
#ifndef HEADRACE_BACKEND_NBD_WRITER_LOCK_H
#define HEADRACE_BACKEND_NBD_WRITER_LOCK_H

#include "backend/nbd/address.h"

/* A number for the export that `socket` is connected to, however its address was spelt. */
uint64_t hr_nbd_place(const hr_nbd_address *address, int socket);

/* Returns a descriptor, -EBUSY, or -ENOLCK if this system cannot do it. Writers that share admit
 * each other. */
int hr_nbd_lock(uint64_t place, bool shares);

/* A negative descriptor is ignored. */
void hr_nbd_unlock(int descriptor);

#endif
