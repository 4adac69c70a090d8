/* A store as the engine and the transfers reach it. */
#ifndef HEADRACE_QUEUE_NAMESPACE_H
#define HEADRACE_QUEUE_NAMESPACE_H

#include <errno.h>

#include "backend/ram/ram.h"

/* Part of a back end. The last block may be short. */
typedef struct hr_namespace {
    hr_backend *backend;
    uint64_t offset;
    uint64_t bytes;
    uint32_t block_shift;
    hr_ram *ram; /* in front of the back end, or NULL */
    /* If not NULL, is told of each write from the cache, by its offset in the store. Returns false
     * if one that has timed out could overtake it. */
    bool (*record_write)(void *watcher, uint64_t offset, uint32_t bytes);
    void *watcher;
} hr_namespace;

static inline bool hr_namespace_may_write(const hr_namespace *space, uint64_t offset,
                                          uint32_t bytes) {
    return !space->record_write || space->record_write(space->watcher, offset, bytes);
}

/* As the back end's start(). */
static inline void hr_namespace_start(const hr_namespace *space, hr_io *io, hr_executor *executor,
                                      bool for_kernel) {
    if (for_kernel && io->kind == HR_IO_WRITE &&
        !hr_namespace_may_write(space, io->offset - space->offset, io->bytes))
        io->done(io, -ETIMEDOUT);
    else if (space->ram)
        hr_ram_start(space->ram, io, executor, for_kernel);
    else
        space->backend->operations->start(space->backend, io, executor);
}

#endif
