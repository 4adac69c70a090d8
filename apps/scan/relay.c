#include "apps/scan/relay.h"

#include <stdlib.h>
#include <string.h>

#include "apps/scan/streams.h"

typedef struct race {
    const relay *line;
    const relay_stages *stages;
    void *state;
    bool asynchronous;
    uint64_t delivered;
} race;

int relay_open(relay *line, hr_context *context) {
    *line = (relay){.context = context};
    int status = stream_create(context, true, &line->fetch_stream);
    if (!status)
        status = stream_create(context, false, &line->compute_stream);
    for (int i = 0; i < RELAY_SLOTS && !status; ++i)
        if (!(status = event_create(context, &line->fetched[i])))
            status = event_create(context, &line->computed[i]);
    return status;
}

void relay_close(relay *line) {
    for (int i = 0; i < RELAY_SLOTS; ++i) {
        event_destroy(line->context, line->fetched[i]);
        event_destroy(line->context, line->computed[i]);
    }
    stream_destroy(line->context, line->fetch_stream);
    stream_destroy(line->context, line->compute_stream);
    *line = (relay){0};
}

static int deliver_next(race *run) {
    const relay *line = run->line;
    int status = event_wait(line->context, line->computed[run->delivered % RELAY_SLOTS]);
    if (status || (status = hr_check(line->context)))
        return status;
    return run->stages->deliver(run->state, run->delivered++);
}

static int enqueue(const race *run, uint64_t step, bool has_next) {
    const relay *line = run->line;
    const relay_stages *stages = run->stages;
    void *stream = run->asynchronous ? line->fetch_stream : line->compute_stream;
    void *fetched = line->fetched[step % RELAY_SLOTS];
    bool ahead = run->asynchronous && has_next;
    int status = stages->fetch(run->state, step, ahead, stream);
    if (!status && run->asynchronous && !(status = event_record(line->context, fetched, stream)))
        status = event_hold_stream(line->context, fetched, line->compute_stream);
    if (!status && ahead && stages->prefetch)
        status = stages->prefetch(run->state, step + 1, stream);
    if (status || (status = stages->compute(run->state, step, line->compute_stream)))
        return status;
    return event_record(line->context, line->computed[step % RELAY_SLOTS], line->compute_stream);
}

static int run_steps(race *run) {
    int more = run->stages->load(run->state, 0);
    int status = 0;
    uint64_t step = 0;
    for (; more > 0 && !status; ++step) {
        if (step + 1 - run->delivered == RELAY_SLOTS && (status = deliver_next(run)))
            return status;
        if ((more = run->stages->load(run->state, step + 1)) >= 0)
            status = enqueue(run, step, more > 0);
    }
    while (more == 0 && !status && run->delivered < step)
        status = deliver_next(run);
    return more < 0 ? more : status;
}

/* Reads that were started ahead still point at the buffers. Their errors would only hide ours. */
static int abandon(const relay *line, int status) {
    char *cause = strdup(hr_last_error());
    hr_abort(line->context);
    hr_drain(line->context, line->fetch_stream);
    hr_drain(line->context, line->compute_stream);
    hr_check(line->context);
    hr_set_error(status, "%s", cause ? cause : "no memory for the cause of a failure");
    free(cause);
    return status;
}

int relay_run(const relay *line, const relay_stages *stages, void *state, bool asynchronous) {
    race run = {line, stages, state, asynchronous, 0};
    int status = run_steps(&run);
    return status ? abandon(line, status) : 0;
}

hr_grid whole_sm_grid(const hr_context *context, uint32_t processors, void *stream) {
    return (hr_grid){processors, hr_device_of(context) == HR_DEVICE_CPU ? 1 : WHOLE_SM_THREADS,
                     stream};
}

uint32_t processors_beside(const hr_context *context, uint32_t taken) {
    uint32_t all = hr_processor_count(context);
    return hr_device_of(context) == HR_DEVICE_CPU ? all : taken < all ? all - taken : 1;
}
