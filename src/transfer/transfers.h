/* What a context and its stores need to know of the transfers that the host starts. */
#ifndef HEADRACE_TRANSFER_TRANSFERS_H
#define HEADRACE_TRANSFER_TRANSFERS_H

#include "backend/backend.h"

typedef struct hr_transfers hr_transfers;

typedef struct hr_store_transfers {
    struct hr_cufile *cufile; /* NULL until a transfer needs to know */
    uint32_t buffers;         /* in use for the store; the progress thread's alone */
    /* Those that its back end holds past their batch's end. The progress thread writes them under
     * the transfers' lock. */
    uint32_t held;
    uint32_t held_writes;
    int lost_write; /* under that lock: a failure that left the in-flight table unreported */
} hr_store_transfers;

/* Loads the kernel. Threads and buffers wait for the first transfer. */
int hr_transfers_create(hr_context *context);

/* With every store closed. Returns false if an operation is stuck, as hr_engine_stop() does. */
bool hr_transfers_stop(hr_context *context);

/* After the back ends are closed. Unless `stopped`, it leaves what they could still touch. */
void hr_transfers_free(hr_context *context, bool stopped);

/* For a store whose back end has just been opened. The transfers then see the cache's writes. */
int hr_transfers_attach(hr_store *store);

/* Waits for the batches that have been started. */
void hr_transfers_wait(hr_context *context);

/* The same for at most `timeout_ms`: a batch's kernel may be queued behind one of the caller's. */
void hr_transfers_wait_aborted(hr_context *context);

typedef enum hr_settling {
    HR_SETTLE_WRITES,
    HR_SETTLE_ALL
} hr_settling;

/* Waits for the store's batches, and for a while for what its back end holds of failed ones. */
void hr_transfers_settle(hr_store *store, hr_settling settling);

/* Whether the back end still has an operation of a batch that has ended. */
bool hr_transfers_hold(const hr_store *store);

/* The first failure that nobody has been given: of the store's batches, or of any if it is NULL. */
int hr_transfers_check(hr_context *context, const hr_store *store);

/* The first failure since the last call, of a write to the store that nobody waited for. A write
 * that the back end still holds fails it too. */
int hr_transfers_check_writes(hr_store *store);

/* For a store that is about to be freed. */
void hr_transfers_forget(hr_store *store);

/* Adds what bypassed the device's counters. */
void hr_transfers_count(hr_context *context, hr_stats *stats);

#endif
