/* One attempt to connect. It has a thread of its own, since looking up a host's name can block for
 * longer than any deadline. */
#ifndef HEADRACE_BACKEND_NBD_DIAL_H
#define HEADRACE_BACKEND_NBD_DIAL_H

#include "backend/nbd/address.h"
#include "backend/nbd/identity.h"
#include "backend/nbd/library.h"

typedef struct hr_nbd_dial hr_nbd_dial;

/* With a `known` identity, any other export returns -ESTALE. Sets hr_last_error() on failure. */
int hr_nbd_dial_start(const hr_nbd_address *address, const hr_nbd_identity *known, bool writable,
                      hr_nbd_dial **dial);

/* Returns -EINPROGRESS if the attempt has not ended within `wait` nanoseconds, or else its outcome,
 * with hr_last_error(). On success the caller owns `handle`. `identity` may be NULL. */
int hr_nbd_dial_take(hr_nbd_dial *dial, uint64_t wait, struct nbd_handle **handle,
                     hr_nbd_identity *identity);

/* Ends the attempt, if it is still going, and frees it. NULL is ignored. */
void hr_nbd_dial_drop(hr_nbd_dial *dial);

/* Closes a connection, after a short wait for the server to do so. Commands may be answered until
 * it returns. NULL is ignored. */
void hr_nbd_hang_up(struct nbd_handle *handle);

#endif
