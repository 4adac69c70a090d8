/* The pool file, which lists where the members are. */
#ifndef HEADRACE_BACKEND_VOLUME_POOL_FILE_H
#define HEADRACE_BACKEND_VOLUME_POOL_FILE_H

#include "backend/volume/drives.h"

enum {
    HR_MAX_LISTED = HR_MAX_POOL_MEMBERS + 1 /* A replacement is listed beside the old member. */
};

typedef struct hr_listing {
    uint8_t id[HR_POOL_ID_BYTES];
    hr_link *links[HR_MAX_LISTED]; /* not yet open */
    uint32_t count;
} hr_listing;

int hr_pool_file_read(hr_drives *pool, hr_listing *listing);

/* Lists the pool's members, and `extra` if there is one, durably and all at once. */
int hr_pool_file_write(hr_drives *pool, const hr_link *extra, bool is_new);

/* -EEXIST unless the name is free. */
int hr_pool_file_check_new(const hr_drives *pool);

void hr_pool_id_text(const uint8_t *id, char text[2 * HR_POOL_ID_BYTES + 1]);

#endif
