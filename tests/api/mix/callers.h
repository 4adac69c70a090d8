/* Host threads that make random calls on rows, on streams of their own, while the mix's kernels
 * run. Each changes only its own rows of the work store's shared zone: see mix.h. */
#ifndef TESTS_API_MIX_CALLERS_H
#define TESTS_API_MIX_CALLERS_H

#include <pthread.h>
#include <stdatomic.h>

#include "api/mix/mix.h"
#include "support/device.h"

enum {
    MIX_MESSAGE_BYTES = 512
};

typedef struct mix_caller {
    const struct mix_rig *rig;
    uint32_t number;
    uint64_t dice;
    uint64_t calls;
    uint8_t *rows; /* what its own must hold, side by side */
    uint8_t *expected;
    struct mix_batch *batch; /* pinned */
    pthread_t thread;
    atomic_bool stopping;
    char failure[MIX_MESSAGE_BYTES]; /* the first */
} mix_caller;

/* Call it once the rig's stores are open. */
void mix_caller_create(mix_caller *self, const struct mix_rig *rig, uint32_t number);
void mix_caller_destroy(mix_caller *self);

/* Between these it makes at least one call, and by the first stop it has made one of each kind. */
void mix_caller_start(mix_caller *self);
void mix_caller_stop(mix_caller *self);

/* Puts its rows in the work store's array. */
void mix_caller_publish(const mix_caller *self);

/* Gathers all its rows, on this thread, and fails the test unless they are right. */
void mix_caller_gather_all(mix_caller *self);

#endif
