/* The way in to NBD exports (docs/nbd.md). */
#ifndef HEADRACE_NBD_NBD_H
#define HEADRACE_NBD_NBD_H

#include "store/opening.h"

/* Takes the whole URI, scheme included. */
hr_opener hr_open_nbd;

#endif
