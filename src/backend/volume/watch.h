/* Direct reads in flight, and the thread that takes them away from members that do not answer. */
#ifndef HEADRACE_BACKEND_VOLUME_WATCH_H
#define HEADRACE_BACKEND_VOLUME_WATCH_H

#include "backend/volume/volume.h"

typedef struct hr_leg {
    hr_io io;
    struct hr_read_job *job;
    hr_link *link;
    atomic_int status;
} hr_leg;

/* A read within one stripe. Members read into the job's own memory, so that one which hangs cannot
 * hold on to the caller's buffer. */
typedef struct hr_read_job {
    hr_io
        *request; /* NULL once the watch has taken it away; under the shard's lock while watched */
    hr_spot spot;
    void (*finish)(struct hr_read_job *job);
    struct hr_job_shard *shard;
    struct hr_read_job *next;
    struct hr_read_job **link_to_this;
    uint32_t size_class;
    uint32_t born;
    atomic_uint unfinished;
    uint32_t leg_count;

    /* The plan, which is read.c's */
    uint32_t first; /* of the stripe's data blocks */
    uint32_t count;
    uint32_t sources; /* These two are masks of roles, and 0 unless some must be decoded. */
    uint32_t decoded;
    uint32_t decoded_row;
    uint32_t decoded_rows;
    uint32_t stamp;
    uint32_t page_copies;
    const hr_page *page; /* its copies, if the cache lacked it */
    struct hr_share {
        uint8_t *data;
        uint32_t row;
    } shares[HR_MAX_WIDTH];
    hr_leg legs[HR_MAX_WIDTH + 1]; /* one for each data role, and the copies of the page */
    uint32_t sums[HR_MAX_WIDTH * HR_ROWS];
} hr_read_job;

int hr_watch_start(hr_drives *pool);
void hr_watch_stop(hr_drives *pool);
bool hr_watch_is_empty(hr_drives *pool);
void hr_watch_free(hr_drives *pool);

/* A job with `blocks` of memory. NULL if there is none, or if hung reads may have filled the
 * executor: a worker must then do the read. */
hr_read_job *hr_read_job_take(hr_drives *pool, const hr_executor *executor, uint32_t blocks,
                              uint8_t **memory);
void hr_read_job_give_back(hr_read_job *job);

void hr_read_job_add_leg(hr_read_job *job, hr_link *link, uint64_t block, uint32_t count,
                         void *buffer);

/* Starts the legs. Calls job->finish once they have all ended, unless the request has been handed
 * to a worker by then. */
void hr_read_job_start(hr_read_job *job, hr_executor *executor);

#endif
