#include "queue/nvme/provider.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/opening.h"
#include "queue/nvme/drive.h"
#include "queue/nvme/name.h"
#include "queue/nvme/status.h"

typedef struct hr_drive_store {
    hr_backend backend;
    hr_drive *drive;
    struct hr_drive_store *next;
    uint32_t namespace_id;
    bool writes;
} hr_drive_store;

static void abort_commands(hr_backend *backend) {
    hr_admin_alert(((hr_drive_store *)backend)->drive);
}

static void close_store(hr_backend *backend) {
    hr_drive_store *self = (hr_drive_store *)backend;
    hr_drive_store **link = &self->drive->stores;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    if (!self->drive->stores)
        hr_drive_close(self->drive);
    free(self);
}

static int find_drive(hr_initiator *initiator, const char *address, hr_drive **drive) {
    for (*drive = initiator->drives; *drive; *drive = (*drive)->next)
        if (strcmp((*drive)->controller->address, address) == 0)
            return 0;
    return hr_drive_open(initiator, address, drive);
}

static int find_namespace(const hr_drive_store *self, hr_nvme_namespace_info *space) {
    hr_drive *drive = self->drive;
    int status = hr_drive_lock(drive);
    if (status)
        return status;
    status = atomic_load_explicit(&drive->dead, memory_order_relaxed)
                 ? hr_set_error(-ENODEV, "%s; close its stores to start it anew", drive->death)
                 : hr_nvme_identify_namespace(drive->controller, self->namespace_id, space);
    pthread_mutex_unlock(&drive->admin.lock);
    if (status)
        return status;
    if (*space->refusal)
        return hr_set_error(-ENOTSUP, "it cannot be used: %s", space->refusal);
    if (self->writes && space->write_protected)
        return hr_set_error(-EROFS, "the namespace is write-protected");
    for (const hr_drive_store *other = self->next; self->writes && other; other = other->next)
        if (other->writes && other->namespace_id == self->namespace_id)
            return hr_set_error(-EBUSY, "the namespace is already open for writing");
    return 0;
}

/* The most that one NVMe command moves: what both the controller and a staging buffer can take. */
static uint32_t largest_step(const hr_drive *drive) {
    const hr_state *state = drive->initiator->state;
    uint32_t size = HR_STAGING_SIZES - 1;
    while (!state->staging_count[size])
        --size;
    uint64_t limit = drive->controller->info.largest_transfer;
    return (uint32_t)hr_smaller(state->staging_bytes[size], limit ? limit : UINT32_MAX);
}

static uint32_t range_of(const hr_ring_set *set) {
    return hr_queue_range(set->first_queue, set->count);
}

static void explain(hr_drive_store *self, const hr_store_state *state) {
    const hr_drive *drive = self->drive;
    const hr_ring_set *set = &drive->sets[HR_RINGS_STAGED];
    hr_explain(&self->backend,
               "nvme: %s threads drive %s themselves, through %u queue%s of depth %u, in blocks of "
               "%u B; %s",
               drive->initiator->device->number == HR_DEVICE_CPU ? "CPU" : "GPU",
               drive->controller->info.model, set->count, set->count == 1 ? "" : "s",
               set->pairs[0].depth, 1U << state->block_shift,
               state->peer_queues ? "lines that are whole blocks land straight in the cache, as a "
                                    "test read has shown"
                                  : "data passes through pinned memory");
}

static int connect_store(hr_drive_store *self, const hr_nvme_name *name, hr_store_state *state) {
    hr_drive *drive = self->drive;
    hr_nvme_namespace_info space = {0};
    int status = find_namespace(self, &space);
    if (status)
        return status;
    if (space.block_bytes > largest_step(drive))
        return hr_set_error(-ENOMEM, "the pinned budget has no room to stage blocks of %u bytes",
                            space.block_bytes);
    if ((status = hr_drive_serve(drive, HR_RINGS_STAGED, &space)) ||
        (name->peer_to_peer && (status = hr_drive_serve(drive, HR_RINGS_PEER, &space))))
        return status;
    self->backend.bytes = space.bytes;
    state->block_shift = hr_first(space.block_bytes);
    state->namespace_id = space.id;
    state->largest_step = largest_step(drive);
    state->queues = range_of(&drive->sets[HR_RINGS_STAGED]);
    state->peer_queues = name->peer_to_peer ? range_of(&drive->sets[HR_RINGS_PEER]) : 0;
    state->on_drive = true;
    explain(self, state);
    return 0;
}

static int open_store(hr_initiator *initiator, const char *store_name,
                      const hr_backend_request *request, hr_namespace *space,
                      hr_store_state *state) {
    static const hr_backend_operations operations = {.abort = abort_commands, .close = close_store};
    hr_nvme_name name;
    hr_drive *drive = NULL;
    hr_drive_store *self = calloc(1, sizeof *self);
    if (!self)
        return hr_set_error(-ENOMEM, "%s: out of memory", store_name);
    int status = hr_nvme_name_parse(store_name, &name);
    if (status || (status = find_drive(initiator, name.address, &drive))) {
        free(self);
    } else {
        *self = (hr_drive_store){
            .backend = {.operations = &operations, .path = HR_PATH_NVME, .descriptor = -1},
            .drive = drive,
            .next = drive->stores,
            .namespace_id = name.namespace_id,
            .writes = request->flags & HR_WRITE};
        drive->stores = self;
        space->backend = &self->backend;
        state->origin = request->write_origin;
        status = connect_store(self, &name, state);
    }
    return status ? hr_set_error(status, "cannot open '%s': %s", store_name, hr_last_error()) : 0;
}

/* A controller serves all its namespaces from the start. */
static void attach(hr_initiator *initiator, uint32_t index, const hr_namespace *space) {
    (void)initiator, (void)index, (void)space;
}

static void explain_failure(const hr_namespace *space, int status, char *text, size_t size) {
    const hr_drive *drive = ((const hr_drive_store *)space->backend)->drive;
    uint32_t last = hr_host_load32(&drive->inflight->last_error, HR_RELAXED);
    size_t used = strlen(text);
    if (status == -ETIMEDOUT || hr_drive_errno(last) != status)
        return;
    if (last == HR_NVME_HOST_PATH_ERROR && atomic_load_explicit(&drive->dead, memory_order_acquire))
        snprintf(text + used, size - used, "; %s", drive->death);
    else
        snprintf(text + used, size - used, "; the drive last reported %s (status 0x%03x)",
                 hr_nvme_status_name(last), last);
}

const hr_provider hr_nvme_provider = {open_store, attach, explain_failure, .host_io = false};
