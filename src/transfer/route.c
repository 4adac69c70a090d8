/* Which way a store's transfers go, and why. */
#include <stdio.h>

#include "transfer/cufile.h"
#include "transfer/pipeline.h"

static const char *why_calls(const hr_transfer_options *settings, const hr_store *store) {
    if (!store->provider->host_io)
        return "kernels drive the store themselves";
    return settings->staged == HR_OFF ? "staging is switched off" : NULL;
}

int hr_route_choose(const hr_transfer_options *settings, hr_store *store, bool gpu_memory,
                    hr_way *way) {
    *way = why_calls(settings, store) ? HR_WAY_CALLS : HR_WAY_STAGED;
    if (*way == HR_WAY_CALLS || !gpu_memory)
        return 0;
    hr_cufile_decision decision;
    hr_cufile_decide(store, settings->cufile, &decision);
    if (decision.route != HR_ROUTE_STAGED)
        *way = HR_WAY_CUFILE;
    else if (settings->cufile == HR_ON && store->space.backend->descriptor >= 0)
        return hr_set_error(-ENOTSUP, "%s: cuFile was asked for, but %s", store->name,
                            decision.reason);
    return 0;
}

static hr_route describe(const hr_transfer_options *settings, hr_store *store, char *text,
                         size_t size) {
    const char *reason = why_calls(settings, store);
    if (reason) {
        snprintf(text, size, "a kernel, through the device calls: %s", reason);
        return HR_ROUTE_DEVICE_CALLS;
    }
    hr_cufile_decision decision;
    hr_cufile_decide(store, settings->cufile, &decision);
    if (decision.route == HR_ROUTE_STAGED)
        snprintf(text, size,
                 "staged by up to %u thread%s, in pinned buffers of %u KiB (%s); no cuFile: %s",
                 settings->threads, settings->threads == 1 ? "" : "s",
                 settings->buffer_bytes / 1024, store->space.backend->explanation, decision.reason);
    else
        snprintf(text, size, "cuFile, %s: %s",
                 decision.route == HR_ROUTE_CUFILE_DMA ? "by DMA" : "in its compatibility mode",
                 decision.reason);
    return decision.route;
}

int hr_transfer_explain(hr_store *store, hr_route *route, char *text, size_t size) {
    int status = hr_context_usable(store ? store->context : NULL, __func__);
    if (status || !store)
        return status;
    hr_transfers *transfers = store->context->transfers;
    hr_transfer_options settings;
    pthread_rwlock_rdlock(&transfers->configuring);
    const hr_pipeline *pipeline = atomic_load_explicit(&transfers->pipeline, memory_order_acquire);
    if (pipeline)
        settings = pipeline->settings;
    else
        status = hr_settings_resolve(store->context, &transfers->options, &settings);
    hr_route taken = status ? HR_ROUTE_STAGED : describe(&settings, store, text, text ? size : 0);
    pthread_rwlock_unlock(&transfers->configuring);
    if (!status && route)
        *route = taken;
    return status;
}
