/* Operations in order of their `due` time: a pairing heap, which needs no memory of its own. An
 * operation's `later` is its first child, and `next` its sibling. A heap is its root, or NULL. */
#ifndef HEADRACE_IO_TIMERS_H
#define HEADRACE_IO_TIMERS_H

#include "io/io.h"

void hr_timers_add(hr_io **heap, hr_io *io);

/* Takes the earliest operation if it is due by `now`. Otherwise returns NULL. */
hr_io *hr_timers_take(hr_io **heap, uint64_t now);

#endif
