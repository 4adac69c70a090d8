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
    hr_label newest;
    uint8_t *table; /* for free() */
} hr_sighting;

/* Looks at each sighting's link. Those that cannot be read are rejected as missing. */
int hr_label_look(hr_hand *hand, hr_sighting *sightings, uint32_t count);

/* A crash can leave a high epoch on a few members, but a high floor only on a true successor. */
static inline bool hr_label_follows(const hr_label *label, uint64_t floor, uint64_t epoch) {
    return label->floor != floor ? label->floor > floor : label->epoch > epoch;
}

/* -ESTALE if another writer has been at the pool since it was opened. */
int hr_label_check_unmoved(hr_hand *hand);

/* ---- label_commit.c ---- */

/* Notes in the table which members have gone out, and what they will have to replay. */
void hr_label_note_absences(hr_drives *pool);

/* -EIO if so few members are left that the others could go on without hearing of it. */
int hr_label_check_quorum(const hr_drives *pool);

/* Makes the label and table durable on every member that is present. A failure freezes the pool.
 * Under the turn. */
int hr_label_commit(hr_hand *hand);

/* The same, if they have changed or a member has gone out. */
int hr_label_commit_changes(hr_hand *hand);

/* Gives a store that is about to join the present label, under its own id. */
int hr_label_introduce(hr_hand *hand, hr_link *link, uint64_t member_id);

/* Wipes what hr_label_introduce() wrote on the first `count` members, as far as they answer. */
void hr_label_withdraw(hr_hand *hand, uint32_t count);

#endif
