/* Labels and their tables: reading them from members, and committing new ones. */
#ifndef HEADRACE_BACKEND_VOLUME_LABEL_H
#define HEADRACE_BACKEND_VOLUME_LABEL_H

#include "backend/volume/io_batch.h"
#include "backend/volume/volume.h"

/* ---- table.c ---- */

size_t hr_table_bytes(const hr_drives *pool);

/* What the table of a pool with that label takes without volumes, and with this pool's. Both keep
 * room for the writers' ranges. */
size_t hr_table_overhead(const hr_label *label);
size_t hr_table_needs(const hr_drives *pool, const hr_label *label);

void hr_table_encode(const hr_drives *pool, uint8_t *table);

/* Fills in the members and volumes of a pool whose label is set. */
int hr_table_decode(hr_drives *pool, const uint8_t *table);

/* Frees what that has made, even if it failed. */
void hr_table_free(hr_drives *pool);

/* ---- label_read.c ---- */

/* What one link's labels say. */
typedef struct hr_sighting {
    hr_link *link;
    bool has_header; /* Then `label` is the newest header, and its pool_id is known. */
    bool has_label;  /* Then `label` is the newest that has a sound table. */
    bool is_newer;   /* in a format that this release does not know */
    hr_label label;
    uint64_t newest_floor, newest_epoch; /* of any header, sound table or not */
    uint64_t fingerprint;                /* of the headers that were read */
    uint8_t *table;                      /* for free() */
} hr_sighting;

/* Looks at each sighting's link, and again while a writer is seen to be changing their labels.
 * Those that cannot be read are rejected as missing. */
int hr_label_look(hr_io_channel *channel, hr_sighting *sightings, uint32_t count);

/* A crash can leave a high epoch on a few members, but a high floor only on a true successor. */
static inline bool hr_label_follows(const hr_label *label, uint64_t floor, uint64_t epoch) {
    return label->floor != floor ? label->floor > floor : label->epoch > epoch;
}

/* Records a member's label in the pool's, so that the next one follows it. */
void hr_label_take_in(hr_drives *pool, const hr_sighting *sighting);

/* What other writers have done since the label was read. */
typedef struct hr_movement {
    bool has_new_label;
    bool is_ousted;    /* A label no longer gives this writer its journal. */
    uint64_t journals; /* those whose last transaction is now durable in place */
} hr_movement;

/* Looks at the labels, and at the marks of `journals`. */
int hr_label_find_movement(hr_io_channel *channel, hr_patience patience, uint64_t journals,
                           hr_movement *movement);

/* -ESTALE if a reader finds any movement, or a writer has been ousted. */
int hr_label_check_unmoved(hr_io_channel *channel);

/* ---- label_refresh.c ---- */

/* Takes over what other writers have committed. -ESTALE if they have changed the members or the
 * settings, or ousted this writer. For the label's lock. */
int hr_label_refresh(hr_io_channel *channel);

/* Takes the members that the label calls absent out of use. */
void hr_label_hold_back(hr_drives *pool);

/* ---- label_commit.c ---- */

/* Records which members have gone out, and what they will have to replay of a journal. */
void hr_label_record_absences(hr_drives *pool, uint32_t journal);

/* For a member that has paid its debts, or is new. */
void hr_label_forget_absence(hr_drives *pool, uint32_t slot);

/* Whether a member's pieces leave room for the labels at its end. */
bool hr_label_fits_at_end(const hr_drives *pool, const hr_link *link, uint32_t piece_count);

/* Makes the label and table durable on every member that is present. A failure freezes the pool.
 * Under the label's lock. */
int hr_label_commit(hr_io_channel *channel);

/* The same, if they have changed or a member has gone out. It takes the lock if need be. */
int hr_label_commit_changes(hr_io_channel *channel);

/* Writes the label to one member alone, which the table no longer has. Under the label's lock. */
int hr_label_dismiss(hr_io_channel *channel, uint32_t slot, const hr_member_entry *member);

/* Gives a store that is about to join the present label, under its own id, and the lease. */
int hr_label_introduce(hr_io_channel *channel, hr_link *link, const hr_member_entry *member);

/* Wipes what hr_label_introduce() wrote on the first `count` members, as far as they answer. */
void hr_label_withdraw(hr_io_channel *channel, uint32_t count);

#endif
