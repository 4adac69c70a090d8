/* The way in to NBD exports (docs/nbd.md). */
#ifndef HEADRACE_NBD_NBD_H
#define HEADRACE_NBD_NBD_H

#include <string.h>

#include "store/opening.h"

/* Takes the whole URI, scheme included. */
hr_opener hr_open_nbd;

/* Also true of NBD schemes that are not supported, so that their refusal quotes no secret. */
static inline bool hr_is_nbd_name(const char *name) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz+";
    return strncmp(name, "nbd", strlen("nbd")) == 0 &&
           strncmp(name + strspn(name, letters), "://", strlen("://")) == 0;
}

#endif
