/* The engine as a provider: any back end is one of its namespaces. */
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "queue/engine/engine.h"

static int open_store(hr_initiator *initiator, const char *name, const hr_backend_request *request,
                      hr_namespace *space, hr_store_state *state) {
    hr_backend_request with_system = *request;
    with_system.system = hr_engine_io_system(initiator->engine);
    state->namespace_id = state->index + 1;
    state->largest_step = HR_ENGINE_LARGEST_COMMAND;
    state->queues = hr_queue_range(0, initiator->options->queue_count);
    state->block_shift = space->block_shift =
        (uint32_t)hr_smaller(hr_first(request->write_unit), HR_ENGINE_BLOCK_SHIFT);
    return hr_backend_open(name, &with_system, &space->backend);
}

static void attach(hr_initiator *initiator, uint32_t index, const hr_namespace *space) {
    hr_engine_attach(initiator->engine, index + 1, space);
}

static void explain_failure(const hr_namespace *space, int status, char *text, size_t size) {
    (void)status;
    char diagnosis[HR_MESSAGE_BYTES] = "";
    size_t used = strlen(text);
    if (space->backend && space->backend->operations->diagnose)
        space->backend->operations->diagnose(space->backend, diagnosis, sizeof diagnosis);
    if (*diagnosis)
        snprintf(text + used, size - used, ": %s", diagnosis);
}

const hr_provider hr_engine_provider = {open_store, attach, explain_failure, .host_io = true};
