/* A small request is a device call on the client's own thread, and stays in the cache. A large one
 * is a transfer, which goes round it. */
#include "requests.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "headrace/device.h"
#include "headrace/transfer.h"

enum {
    LARGE_BYTES = 64 * 1024,
    ZERO_BYTES = 1024 * 1024
};

typedef struct claim {
    LIST_ENTRY(claim) in_list;
    uint64_t offset;
    uint64_t end;
} claim;

/* Writes that overlap take turns. A device call inside a running transfer's range could bring back
 * the old bytes of its whole line. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, claim) claims;

static bool is_taken(const claim *wanted) {
    for (const claim *other = LIST_FIRST(&claims); other; other = LIST_NEXT(other, in_list))
        if (wanted->offset < other->end && other->offset < wanted->end)
            return true;
    return false;
}

/* The context keeps one cause, which another thread may have taken. */
static int explain(const disk *self, int status) {
    if (status && !hr_check(self->context))
        hr_set_error(status, "a request failed: %s", strerror(-status));
    return status;
}

int disk_read(const disk *self, uint64_t offset, uint32_t bytes, void *to) {
    if (bytes < LARGE_BYTES)
        return explain(self, hr_read(hr_view_of(self->store), offset, bytes, to));
    return hr_store_read(self->store, offset, bytes, to, NULL, NULL);
}

int disk_write(const disk *self, uint64_t offset, uint32_t bytes, const void *from) {
    claim own = {.offset = offset, .end = offset + bytes};
    pthread_mutex_lock(&lock);
    while (is_taken(&own))
        pthread_cond_wait(&released, &lock);
    LIST_INSERT_HEAD(&claims, &own, in_list);
    pthread_mutex_unlock(&lock);

    int status = bytes < LARGE_BYTES
                     ? explain(self, hr_write(hr_view_of(self->store), offset, bytes, from))
                     : hr_store_write(self->store, offset, bytes, from, NULL);

    pthread_mutex_lock(&lock);
    LIST_REMOVE(&own, in_list);
    pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&lock);
    return status;
}

static bool reads_as_zeros(const disk *self, uint64_t offset, uint32_t bytes, char *buffer) {
    return disk_read(self, offset, bytes, buffer) == 0 && !*buffer &&
           memcmp(buffer, buffer + 1, bytes - 1) == 0;
}

int disk_zero(const disk *self, uint64_t offset, uint32_t bytes, bool may_skip) {
    char *buffer = malloc(MIN(bytes, ZERO_BYTES));
    if (!buffer)
        return hr_set_error(-ENOMEM, "no memory for a buffer of zeros");
    int status = 0;
    for (uint64_t end = offset + bytes; offset < end && !status;) {
        uint32_t piece = (uint32_t)MIN(end - offset, ZERO_BYTES - offset % ZERO_BYTES);
        if (!may_skip || !reads_as_zeros(self, offset, piece, buffer))
            status = disk_write(self, offset, piece, memset(buffer, 0, piece));
        offset += piece;
    }
    free(buffer);
    return status;
}
