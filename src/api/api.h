/* Contexts and stores, as the public headers have them. This is the top of the library: it checks
 * arguments, takes the locks, and puts the layers below to work in the right order.
 *
 *     context.c   starts the device, the cache, the transfers and the engine, and stops them
 *     store.c     opens a store on its provider and gives it a part of the cache; closes it
 *     flush.c     transfers -> dirty lines -> RAM tier -> the store, and invalidating
 *     check.c     collects the failures of all those layers
 *
 * Nothing else includes this header. */
#ifndef HEADRACE_API_API_H
#define HEADRACE_API_API_H

#include "cache/context.h"
#include "transfer/transfers.h"

/* options.c: checks hr_options, and fills in their defaults. */
int hr_options_resolve(const hr_options *given, hr_options *options);

/* memory.c: device memory for hr_free(), with a copy of `header` and then zeros. */
int hr_alloc_headed(hr_context *context, const void *header, size_t header_bytes, size_t rest_bytes,
                    void **memory);

/* share.c. Forgets a share table that is being freed, or all of them if `memory` is NULL. */
void hr_share_forget(hr_context *context, const void *memory);
/* With the device idle, frees the entries of a store that is closing. Returns -EBUSY if any of them
 * had changes. */
int hr_share_evict(hr_store *store);

/* exit.c: from the one call to the other, exit() flushes a writable store. */
void hr_exit_add(hr_store *store);
void hr_exit_remove(hr_store *store);

/* store.c: frees a store that the controller has let go of. */
void hr_store_free(hr_store *store);

/* flush.c. The caller holds `layout` or `changing`. The first leaves none of the store's lines
 * dirty, though they may have got no further than its RAM tier. The second makes them durable. */
int hr_store_clean_locked(hr_store *store, void *stream);
int hr_store_flush_locked(hr_store *store, void *stream);

/* check.c: returns the store's first failure that nobody has been given, and forgets it. */
int hr_failure_take(hr_store *store);

#endif
