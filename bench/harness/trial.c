#include "harness/trial.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const uint64_t data_bytes[SCALE_COUNT] = {2 * GIB, 256 * MIB, 4 * MIB};
static const size_t huge_page_bytes = 2 * MIB;

static int release_context(const struct resource *resource) {
    return hr_destroy(resource->context);
}

static int release_memory(const struct resource *resource) {
    hr_free(resource->context, resource->object);
    return 0;
}

static int release_host_memory(const struct resource *resource) {
    free(resource->object);
    return 0;
}

static int release_file(const struct resource *resource) {
    close(resource->descriptor);
    return 0;
}

static int adopt(struct trial *trial, struct resource resource) {
    if (trial->resource_count == MAX_RESOURCES) {
        resource.release(&resource);
        return hr_set_error(-ENOSPC, "a figure may hold at most %d resources", MAX_RESOURCES);
    }
    trial->resources[trial->resource_count++] = resource;
    return 0;
}

/* Keeps the first reason only. */
static void conclude(struct result *result, enum outcome outcome, const char *reason) {
    if (result->outcome != OUTCOME_MEASURED)
        return;
    result->outcome = outcome;
    snprintf(result->reason, sizeof(result->reason), "%s", reason);
}

void trial_run(struct session *session, struct result *result) {
    struct trial trial = {.session = session, .result = result};
    if (result->figure->measure(&trial))
        conclude(result, OUTCOME_FAILED, hr_last_error());
    if (result->overflowed)
        conclude(result, OUTCOME_FAILED, "the figure reports more than a result can hold");
    while (trial.resource_count) {
        const struct resource *resource = &trial.resources[--trial.resource_count];
        if (resource->release(resource))
            conclude(result, OUTCOME_FAILED, hr_last_error());
    }
}

int trial_skip(struct trial *trial, const char *reason) {
    conclude(trial->result, OUTCOME_SKIPPED, reason);
    return -ENOTSUP;
}

bool trial_on_gpu(const struct trial *trial) {
    return trial->session->options.device != HR_DEVICE_CPU;
}

int trial_context(struct trial *trial, uint64_t cache_bytes, hr_switch service,
                  hr_context **context) {
    hr_options options = trial->session->options;
    options.cache_bytes = cache_bytes;
    if (service != HR_AUTO)
        options.service = service;
    return trial_context_with(trial, &options, context);
}

int trial_context_with(struct trial *trial, const hr_options *options, hr_context **context) {
    TRY(hr_create(options, context));
    return adopt(trial, (struct resource){release_context, .context = *context});
}

int trial_open(struct trial *trial, hr_context *context, const struct scratch_file *file,
               unsigned flags, uint32_t line_bytes, const char *key, hr_store **store) {
    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.line_bytes = line_bytes;
    TRY(hr_open(context, file->path, flags, &options, store));
    hr_path wanted = flags & HR_RESIDENT ? HR_PATH_RESIDENT
                     : flags & HR_DIRECT ? HR_PATH_DIRECT
                                         : HR_PATH_BUFFERED;
    if (hr_store_path(*store) != wanted)
        return hr_set_error(-ENOTSUP, "the store took another path than the figure measures: %s",
                            hr_store_explain(*store));
    if (key)
        result_note(trial->result, key, "%s", hr_store_explain(*store));
    return 0;
}

int trial_alloc(struct trial *trial, hr_context *context, hr_memory kind, size_t bytes,
                void *pointer) {
    void *memory = NULL;
    TRY(hr_alloc(context, kind, bytes, &memory));
    memcpy(pointer, &memory, sizeof(memory));
    return adopt(trial, (struct resource){release_memory, context, .object = memory});
}

int trial_group(struct trial *trial, hr_context *context, hr_group **group) {
    TRY(hr_group_create(context, 0, group));
    return adopt(trial, (struct resource){release_memory, context, .object = *group});
}

int trial_host_alloc(struct trial *trial, size_t bytes, void *pointer) {
    void *memory = NULL;
    if (posix_memalign(&memory, huge_page_bytes, bytes))
        return hr_set_error(-ENOMEM, "no room for %zu bytes of host memory", bytes);
    madvise(memory, bytes, MADV_HUGEPAGE); /* a hint, which speeds up the baselines */
    memset(memory, 0, bytes);
    memcpy(pointer, &memory, sizeof(memory));
    return adopt(trial, (struct resource){release_host_memory, .object = memory});
}

int trial_file(struct trial *trial, struct scratch_file *file) {
    TRY(file_create(trial->session->folder, file));
    return adopt(trial, (struct resource){release_file, .descriptor = file->descriptor});
}

int trial_memory_file(struct trial *trial, struct scratch_file *file) {
    TRY(file_create_in_memory(file));
    return adopt(trial, (struct resource){release_file, .descriptor = file->descriptor});
}

int trial_need_disk(struct trial *trial) {
    int status = folder_check_disk(trial->session->folder);
    return status == -ENOTSUP ? trial_skip(trial, hr_last_error()) : status;
}

int trial_data_file(struct trial *trial, unsigned flags, const struct scratch_file **file) {
    struct session *session = trial->session;
    struct scratch_file *data = &session->data;
    if (flags & HR_DIRECT)
        TRY(trial_need_disk(trial));
    if (!data->bytes) {
        file_close(data); /* what an earlier figure failed to fill */
        TRY(file_create(session->folder, data));
        TRY(file_fill(data, data_bytes[session->scale]));
    }
    *file = data;
    return flags & HR_DIRECT ? file_evict(data) : file_warm(data);
}
