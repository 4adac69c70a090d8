/* A worker pool that may wait for members, which engine threads may not. */
#ifndef HEADRACE_BACKEND_VOLUME_WORKERS_H
#define HEADRACE_BACKEND_VOLUME_WORKERS_H

#include "backend/volume/io_batch.h"

int hr_pool_workers_create(hr_drives *pool);
void hr_pool_workers_stop(hr_drives *pool);

/* Hands over a careful read, or a write for which there was no room. Never waits. */
void hr_pool_workers_submit(hr_volume *volume, hr_io *io);

/* Calls `work` for each index below `count`, on this thread and some workers. Under the turn. */
void hr_pool_workers_spread(hr_io_channel *channel, uint32_t count,
                            void (*work)(hr_io_channel *channel, void *state, uint32_t index),
                            void *state);

#endif
