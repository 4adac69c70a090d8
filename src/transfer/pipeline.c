/* Setting the pipeline up within the pinned budget, and taking it down. */
#include "transfer/pipeline.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/exit_gate.h"

enum {
    MIN_CHUNKS = 8 /* Buffers shrink before there are fewer, unless fewer were asked for. */
};

static void count_pinned(hr_context *context, uint64_t bytes) {
    pthread_mutex_lock(&context->lock);
    context->transfer_bytes = bytes;
    pthread_mutex_unlock(&context->lock);
}

/* Each chunk has a buffer, and after all of those a word for its kernel's error. */
static uint64_t bytes_for(uint64_t chunks, uint64_t buffer_bytes) {
    return chunks * (buffer_bytes + sizeof(uint32_t));
}

static int fit_budget(hr_pipeline *pipeline) {
    const hr_context *context = pipeline->context;
    uint32_t *buffer_bytes = &pipeline->settings.buffer_bytes;
    uint64_t room = context->options.pinned_bytes - hr_pinned_bytes(context);
    uint64_t wanted = pipeline->settings.buffers;
    while (*buffer_bytes >= 2 * HR_CHUNK_ALIGNMENT &&
           bytes_for(hr_smaller(wanted, MIN_CHUNKS), *buffer_bytes) > room)
        *buffer_bytes = *buffer_bytes / 2 / HR_CHUNK_ALIGNMENT * HR_CHUNK_ALIGNMENT;
    pipeline->chunk_count = (uint32_t)hr_smaller(wanted, room / bytes_for(1, *buffer_bytes));
    if (!pipeline->chunk_count)
        return hr_set_error(-ENOMEM,
                            "transfers need %" PRIu64 " bytes of pinned memory or more, and the "
                            "budget has %" PRIu64 " left",
                            bytes_for(1, *buffer_bytes), room);
    return 0;
}

static int create_chunks(hr_pipeline *pipeline) {
    hr_device *device = &pipeline->context->device;
    size_t buffer_bytes = pipeline->settings.buffer_bytes;
    uint64_t bytes = bytes_for(pipeline->chunk_count, buffer_bytes);
    if (!(pipeline->chunks = calloc(pipeline->chunk_count, sizeof *pipeline->chunks)))
        return hr_set_error(-ENOMEM, "out of memory for the transfers' buffers");
    int status = hr_staging_create(device, bytes, &pipeline->staging);
    if (status)
        return status;
    count_pinned(pipeline->context, bytes);
    char *buffers = pipeline->staging.memory;
    void *errors = buffers + pipeline->chunk_count * buffer_bytes;
    for (uint32_t i = 0; i < pipeline->chunk_count; ++i) {
        hr_chunk *chunk = &pipeline->chunks[i];
        chunk->pipeline = pipeline;
        chunk->staging = buffers + i * buffer_bytes;
        chunk->move.error = (uint32_t *)errors + i;
    }
    return 0;
}

static int set_up(hr_pipeline *pipeline) {
    hr_context *context = pipeline->context;
    hr_device *device = &context->device;
    int status = hr_settings_resolve(context, &context->transfers->options, &pipeline->settings);
    if (status || (status = fit_budget(pipeline)) || (status = create_chunks(pipeline)))
        return status;
    for (uint32_t i = 0; !status && i < HR_STREAMS; ++i)
        status = device->operations->create_stream(device, &pipeline->streams[i].stream);
    if (status || (status = hr_chunk_workers_create(pipeline->settings.threads,
                                                    context->options.io_uring, &pipeline->workers)))
        return status;
    if (device->number != HR_DEVICE_CPU)
        hr_exit_gate_arm(HR_EXIT_CUDA);
    return hr_workers_start(&pipeline->progress, "hr-progress", hr_progress_run, pipeline);
}

static int create(hr_context *context, hr_pipeline **pipeline) {
    hr_pipeline *made = calloc(1, sizeof *made);
    if (!made)
        return hr_set_error(-ENOMEM, "out of memory for the transfers' threads");
    made->context = context;
    hr_workers_init(&made->progress);
    TAILQ_INIT(&made->arrived);
    TAILQ_INIT(&made->behind_streams);
    TAILQ_INIT(&made->ready);
    TAILQ_INIT(&made->running);
    STAILQ_INIT(&made->returned);
    for (uint32_t i = 0; i < HR_STREAMS; ++i)
        STAILQ_INIT(&made->streams[i].chunks);
    int status = set_up(made);
    if (!status)
        *pipeline = made;
    else if (hr_pipeline_stop(made))
        hr_pipeline_free(made);
    return status;
}

int hr_pipeline_get(hr_context *context, hr_pipeline **pipeline) {
    hr_transfers *transfers = context->transfers;
    if ((*pipeline = atomic_load_explicit(&transfers->pipeline, memory_order_acquire)))
        return 0;
    int status = 0;
    pthread_mutex_lock(&context->changing);
    *pipeline = atomic_load_explicit(&transfers->pipeline, memory_order_relaxed);
    if (!*pipeline && !(status = create(context, pipeline))) /* for the acquire above */
        atomic_store_explicit(&transfers->pipeline, *pipeline, memory_order_release);
    pthread_mutex_unlock(&context->changing);
    return status;
}

bool hr_pipeline_stop(hr_pipeline *pipeline) {
    hr_workers_stop(&pipeline->progress, HR_NO_DEADLINE);
    bool stopped = !pipeline->workers || hr_chunk_workers_destroy(pipeline->workers);
    return (!pipeline->cufile_workers || hr_chunk_workers_destroy(pipeline->cufile_workers)) &&
           stopped;
}

void hr_pipeline_free(hr_pipeline *pipeline) {
    hr_device *device = &pipeline->context->device;
    for (uint32_t i = 0; pipeline->chunks && i < pipeline->chunk_count; ++i)
        if (pipeline->chunks[i].event)
            device->operations->destroy_event(device, pipeline->chunks[i].event);
    for (uint32_t i = 0; i < HR_STREAMS; ++i)
        if (pipeline->streams[i].stream)
            device->operations->destroy_stream(device, pipeline->streams[i].stream);
    hr_staging_destroy(device, &pipeline->staging);
    count_pinned(pipeline->context, 0);
    hr_workers_destroy(&pipeline->progress);
    free(pipeline->chunks);
    free(pipeline);
}
