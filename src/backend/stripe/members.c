/* Holds a stripe's members to their labels, and labels the files of a new stripe. */
#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "backend/stripe/stripe.h"

enum {
    KIB = 1024
};

static hr_stripe_label label_for(const hr_stripe *stripe, uint32_t member, uint64_t bytes) {
    hr_stripe_label label = {.data_bytes = bytes};
    memcpy(label.id, stripe->outermost->id, sizeof label.id);
    memcpy(label.places, stripe->places, sizeof label.places);
    label.places[stripe->depth].member = (uint16_t)member;
    return label;
}

static hr_stripe *inner_stripe(hr_backend *member) {
    hr_backend *store = hr_innermost_layer(member);
    return store->operations->start == hr_stripe_start ? (hr_stripe *)store : NULL;
}

static int compare_labels(const hr_stripe_label *found, const hr_stripe_label *wanted) {
    if (memcmp(found->id, wanted->id, sizeof found->id) != 0)
        return hr_set_error(-EINVAL, "it belongs to another stripe than the members before it");
    for (int i = 0; i < HR_MAX_LAYERS; ++i) {
        const hr_stripe_place *place = &found->places[i];
        if (memcmp(place, &wanted->places[i], sizeof *place) == 0)
            continue;
        if (!place->count || !wanted->places[i].count)
            return hr_set_error(-EINVAL, "it was made with another nesting of stripes");
        return hr_set_error(-EINVAL,
                            "it was made as member %u of %u, in units of %u KiB; open a stripe "
                            "with the order and the unit that made it",
                            place->member + 1U, place->count, place->unit / KIB);
    }
    return 0;
}

static int check_member(hr_stripe *stripe, uint32_t member, bool created) {
    hr_stripe *outermost = stripe->outermost;
    hr_backend *store = stripe->members[member];
    stripe->lengths[member] = store->bytes;
    if (inner_stripe(store))
        return 0;
    hr_stripe_label found;
    int labelled = created && hr_stripe_is_file(store) ? 0 : hr_stripe_label_read(store, &found);
    if (labelled < 0)
        return labelled;
    outermost->has_data |= (store->bytes && !created) || !hr_stripe_is_file(store);
    if (!outermost->checked_count++ && (outermost->labelled = labelled))
        memcpy(outermost->id, found.id, sizeof found.id);
    if (labelled != outermost->labelled)
        return hr_set_error(-EINVAL,
                            "it has %s label, unlike the members before it: a member has been cut "
                            "short or lengthened, or is no part of this stripe",
                            labelled ? "a" : "no");
    if (!labelled)
        return 0;
    stripe->lengths[member] = found.data_bytes;
    hr_stripe_label wanted = label_for(stripe, member, found.data_bytes);
    return compare_labels(&found, &wanted);
}

/* NOLINTNEXTLINE(misc-no-recursion): stripes nest at most HR_MAX_LAYERS deep. */
static int label_members(const hr_stripe *stripe) {
    int status = 0;
    for (uint32_t i = 0; i < stripe->count && !status; ++i) {
        const hr_stripe *inner = inner_stripe(stripe->members[i]);
        hr_stripe_label label = label_for(stripe, i, stripe->lengths[i]);
        status =
            inner ? label_members(inner) : hr_stripe_label_write(stripe->members[i], &label, false);
    }
    return status;
}

int hr_stripe_check_members(hr_stripe *stripe, bool created) {
    for (uint32_t i = 0; i < stripe->count; ++i) {
        int status = check_member(stripe, i, created);
        if (status)
            return hr_set_error(status, "stripe member %u: %s", i + 1, hr_last_error());
    }
    /* Nothing shows whether data without labels has been opened by its right name. */
    if (stripe != stripe->outermost || !stripe->writable || stripe->has_data)
        return 0;
    if (getentropy(stripe->id, sizeof stripe->id) != 0)
        return hr_set_error(-errno, "cannot make an id for the stripe: %s", strerror(errno));
    stripe->labelled = true;
    return label_members(stripe);
}

/* NOLINTNEXTLINE(misc-no-recursion): stripes nest at most HR_MAX_LAYERS deep. */
bool hr_stripe_can_resize(hr_backend *member) {
    const hr_stripe *inner = inner_stripe(member);
    for (uint32_t i = 0; inner && i < inner->count; ++i)
        if (!hr_stripe_can_resize(inner->members[i]))
            return false;
    return inner || hr_stripe_is_file(member);
}

int hr_stripe_resize_member(hr_stripe *stripe, uint32_t member, uint64_t bytes) {
    hr_backend *store = stripe->members[member];
    if (!stripe->outermost->labelled || inner_stripe(store)) {
        int status = hr_resize_layer(store, bytes);
        stripe->lengths[member] = store->bytes;
        return status;
    }
    uint64_t old_bytes = store->bytes;
    hr_stripe_label label = label_for(stripe, member, bytes);
    int status = hr_stripe_label_write(store, &label, true);
    if (!status || store->bytes != old_bytes)
        stripe->lengths[member] = bytes;
    return status;
}
