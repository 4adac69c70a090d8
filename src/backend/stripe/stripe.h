/* The striped store: units of one size, dealt in turn to other stores, with no redundancy.
 *
 * split.c cuts an operation into segments, starts them on the caller's executor, and ends it with
 * the last. Labels (label.h) keep members from being opened in the wrong order or stripe. */
#ifndef HEADRACE_BACKEND_STRIPE_STRIPE_H
#define HEADRACE_BACKEND_STRIPE_STRIPE_H

#include "backend/stripe/label.h"

enum {
    HR_MAX_MEMBERS = 256
};

/* Unit number u of the store is unit number u / count of member u % count. */
typedef struct hr_stripe {
    hr_backend backend;
    uint64_t unit;
    uint32_t count;
    bool writable;
    hr_backend *members[HR_MAX_MEMBERS];
    uint64_t lengths[HR_MAX_MEMBERS]; /* of the members' data, without their labels */

    /* A member may be a stripe itself. This one is inside `depth` others, and `places` are those of
     * the member that was opened last. */
    struct hr_stripe *outermost;
    uint32_t depth;
    hr_stripe_place places[HR_MAX_LAYERS];

    /* Only the outermost stripe keeps these, for all members that are not stripes. */
    uint32_t checked_count;
    bool has_data; /* Some are not files, or are neither new nor empty. */
    bool labelled; /* All have labels, or none has. */
    uint8_t id[HR_STRIPE_ID_BYTES];
} hr_stripe;

/* ---- stripe_members.c ---- */

/* Sets `lengths`, and returns -EINVAL if the members' labels disagree with the stripe's name or
 * with one another. An outermost stripe that is writable and has no data gets labels. `created`
 * says that its files have just been made. */
int hr_stripe_check_members(hr_stripe *stripe, bool created);

/* Whether the member is made of files alone. */
bool hr_stripe_can_resize(hr_backend *member);

/* Sets the length of a member's data. */
int hr_stripe_resize_member(hr_stripe *stripe, uint32_t member, uint64_t bytes);

/* ---- stripe_split.c ---- */

void hr_stripe_start(hr_backend *backend, hr_io *io, hr_executor *executor);

/* For a back end that closes with an operation it will never complete. If that is a segment of a
 * striped operation, this frees what the stripe holds for it. No completion reaches the engine. */
void hr_stripe_drop(hr_io *io);

#endif
