/* Labels and their tables: reading them from members, and committing new ones. */
#ifndef HEADRACE_VOLUME_LABEL_H
#define HEADRACE_VOLUME_LABEL_H

#include "volume/errand.h"
#include "volume/volume.h"

/* ---- table.c ---- */

size_t hr_table_bytes(const hr_drives *pool);
void hr_table_encode(const hr_drives *pool, uint8_t *table);

/* Fills in the members and volumes of a pool whose label is set. */
int hr_table_decode(hr_drives *pool, const uint8_t *table);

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
int hr_label_look(hr_hand *hand, hr_sighting *sightings, uint32_t count);

/* A crash can leave a high epoch on a few members, but a high floor only on a true successor. */
static inline bool hr_label_follows(const hr_label *label, uint64_t floor, uint64_t epoch) {
    return label->floor != floor ? label->floor > floor : label->epoch > epoch;
}

/* What another writer has done since the pool was opened. */
typedef enum hr_movement {
    HR_UNMOVED,
    HR_LABEL_MOVED,
    HR_JOURNAL_MOVED /* The transaction that was the last is now durable in place. */
} hr_movement;

/* Looks at the labels, and at the journal's marks unless this is the pool's writer already. */
int hr_label_find_movement(hr_hand *hand, hr_patience patience, hr_movement *movement);

/* -ESTALE if there is any movement. */
int hr_label_check_unmoved(hr_hand *hand);

/* ---- label_commit.c ---- */

/* Notes in the table which members have gone out, and what they will have to replay. */
void hr_label_note_absences(hr_drives *pool);

/* Whether a member's pieces leave room for the labels at its end. */
bool hr_label_fits_at_end(const hr_drives *pool, const hr_link *link, uint32_t piece_count);

/* Makes the label and table durable on every member that is present. A failure freezes the pool.
 * Under the turn. */
int hr_label_commit(hr_hand *hand);

/* The same, if they have changed or a member has gone out. */
int hr_label_commit_changes(hr_hand *hand);

/* Gives a store that is about to join the present label, under its own id, and the lease. */
int hr_label_introduce(hr_hand *hand, hr_link *link, const hr_member_entry *member);

/* Wipes what hr_label_introduce() wrote on the first `count` members, as far as they answer. */
void hr_label_withdraw(hr_hand *hand, uint32_t count);

#endif
