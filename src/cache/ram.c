/* Putting a RAM tier in front of a store, and taking it away. */
#include "cache/context.h"
#include "cache/counters.h"

int hr_store_add_ram(hr_store *store) {
    hr_context *context = store->context;
    hr_store_state *state = &store->state;
    hr_ram_options options = {store->space.backend, hr_engine_drains(context->initiator.engine),
                              store->space.offset,  store->space.bytes,
                              state->line_bytes,    store->flags};
    hr_ram *ram = NULL;
    int status = hr_ram_create(&options, &ram);
    pthread_mutex_lock(&context->lock);
    store->space.ram = ram;
    pthread_mutex_unlock(&context->lock);
    state->lists = 0;
    if (!ram || !context->rings.channels.count || state->bytes >= HR_LIST_REACH)
        return status;
    if (!(store->flags & HR_DIRECT))
        state->lists |= HR_LISTS_READ;
    /* A longer line makes a good write as it is. */
    if (state->writable && state->line_bytes <= HR_LIST_PAYLOAD)
        state->lists |= HR_LISTS_WRITE;
    return 0;
}

void hr_store_serve_lists(const hr_store *store) {
    if (store->state.lists)
        hr_lists_attach(hr_engine_lists(store->context->initiator.engine), store->state.index,
                        &store->space);
}

bool hr_store_remove_ram(hr_store *store) {
    hr_context *context = store->context;
    hr_ram *ram = store->space.ram;
    if (!hr_lists_detach(hr_engine_lists(context->initiator.engine), store->state.index) ||
        !hr_ram_stop(ram))
        return false;
    pthread_mutex_lock(&context->lock);
    hr_counters_retire(store);
    store->space.ram = NULL;
    pthread_mutex_unlock(&context->lock);
    hr_ram_free(ram);
    return true;
}
