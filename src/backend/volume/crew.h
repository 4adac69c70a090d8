/* Threads that may wait for members, which engine threads may not. They start on demand. */
#ifndef HEADRACE_BACKEND_VOLUME_CREW_H
#define HEADRACE_BACKEND_VOLUME_CREW_H

#include "backend/volume/errand.h"

int hr_pool_crew_create(hr_drives *pool);
void hr_pool_crew_stop(hr_drives *pool);

/* Hands over a careful read, or a write for which there was no room. Never waits. */
void hr_pool_crew_submit(hr_volume *volume, hr_io *io);

/* Calls `work` for each index below `count`, on this thread and on some of the crew. Under the
 * turn. */
void hr_pool_crew_spread(hr_hand *hand, uint32_t count,
                         void (*work)(hr_hand *hand, void *state, uint32_t index), void *state);

#endif
