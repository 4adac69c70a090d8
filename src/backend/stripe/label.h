/* The label at the end of a stripe's member, which says where that member belongs. It is inside
 * the file so that every copy of the file has it. docs/stores.md gives its bytes. */
#ifndef HEADRACE_BACKEND_STRIPE_LABEL_H
#define HEADRACE_BACKEND_STRIPE_LABEL_H

#include "backend/opening.h"

enum {
    HR_STRIPE_ID_BYTES = 16
};

typedef struct hr_stripe_place {
    uint32_t unit;
    uint16_t member; /* from 0 */
    uint16_t count;
} hr_stripe_place;

typedef struct hr_stripe_label {
    uint8_t id[HR_STRIPE_ID_BYTES]; /* the same on all files of a stripe, and of those inside it */
    uint64_t data_bytes;
    /* In the outermost stripe first, then in each one inside it, then zeros. */
    hr_stripe_place places[HR_MAX_LAYERS];
} hr_stripe_label;

/* Whether the back end is a regular file, perhaps behind simulated drives. Only such a member can
 * be given a label or resized. */
bool hr_stripe_is_file(hr_backend *member);

/* Returns 1 and the label, 0 if the member has none, or a negative errno. Simulated drives are
 * bypassed, so their faults count only the user's operations. */
int hr_stripe_label_read(hr_backend *member, hr_stripe_label *label);

/* Makes a file hold `label->data_bytes` of data and then the label, durably. If it `has_label`,
 * that one is replaced, and the file ends in one of the two at every moment. */
int hr_stripe_label_write(hr_backend *member, const hr_stripe_label *label, bool has_label);

#endif
