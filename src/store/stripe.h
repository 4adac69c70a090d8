/* The striped store, as its parts and its members see it. */
#ifndef HEADRACE_STORE_STRIPE_H
#define HEADRACE_STORE_STRIPE_H

#include "store/backend.h"

enum {
    HR_MOST_MEMBERS = 256
};

/* Unit number u of the store is unit number u / count of member u % count. */
typedef struct hr_stripe {
    hr_backend backend;
    uint64_t unit;
    uint32_t count;
    hr_backend *members[HR_MOST_MEMBERS];
} hr_stripe;

void hr_stripe_start(hr_backend *backend, hr_io *io, hr_executor *executor);

/* For a back end that closes with an operation it will never complete. If that is a piece of a
 * striped operation, this frees what the stripe holds for it. No completion reaches the engine. */
void hr_stripe_drop(hr_io *io);

#endif
