/* The way in to NBD exports (docs/nbd.md). */
#ifndef HEADRACE_BACKEND_NBD_NBD_H
#define HEADRACE_BACKEND_NBD_NBD_H

#include "backend/opening.h"

/* Takes the whole URI, scheme included. */
hr_opener hr_open_nbd;

#endif
