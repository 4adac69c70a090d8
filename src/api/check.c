/* Checking for failures: those of kernels, of transfers, and of resident files. */
#include <unistd.h>

#include "api/api.h"

/* A truncation is reported at every check, so it comes after all that is reported only once. */
static int check_residents(hr_context *context) {
    int status = 0;
    pthread_mutex_lock(&context->lock);
    uint32_t count = context->resident_bytes ? hr_used_indexes(context) : 0;
    for (uint32_t i = 0; !status && i < count; ++i)
        status = context->stores[i] ? hr_resident_check(context->stores[i]) : 0;
    for (uint32_t i = 0; !status && i < count; ++i)
        status = context->stores[i] ? hr_resident_check_whole(context->stores[i]) : 0;
    pthread_mutex_unlock(&context->lock);
    return status;
}

int hr_check(hr_context *context) {
    int status = hr_context_usable(context, __func__);
    if (status)
        return status;
    hr_mailbox *mailbox = &context->signals->mailbox;
    /* Transfers poll the flag, so it stays up until those under way have ended. */
    bool aborted = hr_host_load32(&mailbox->aborted, HR_RELAXED);
    if (aborted)
        hr_transfers_wait_aborted(context);
    pthread_mutex_lock(&context->lock);
    hr_failure_collect(context);
    status = hr_failure_take_first(context);
    pthread_mutex_unlock(&context->lock);
    if (!status && !(status = hr_transfers_check(context, NULL)))
        status = check_residents(context);
    if (aborted)
        hr_host_store32(&mailbox->aborted, 0, HR_RELAXED);
    hr_atomic_bump32(&mailbox->reset_epoch, 1, HR_RELAXED);
    return status;
}

int hr_failure_take(hr_store *store) {
    hr_context *context = store->context;
    pthread_mutex_lock(&context->lock);
    hr_failure_collect(context);
    int status = hr_failure_take_kept(&store->failure);
    if (!status)
        status = hr_resident_check(store);
    pthread_mutex_unlock(&context->lock);
    return status ? status : hr_transfers_check(context, store);
}

int hr_store_check(hr_store *store) {
    int status = hr_context_usable(store ? store->context : NULL, __func__);
    if (status || !store)
        return status;
    hr_context *context = store->context;
    status = hr_failure_take(store);
    if (!status && store->flags & HR_RESIDENT) {
        pthread_mutex_lock(&context->lock);
        status = hr_resident_check_whole(store);
        pthread_mutex_unlock(&context->lock);
    }
    hr_atomic_bump32(&context->signals->mailbox.reset_epoch, 1, HR_RELAXED);
    return status;
}

int hr_check_unowned(hr_context *context) {
    int status = hr_context_usable(context, __func__);
    if (status)
        return status;
    pthread_mutex_lock(&context->lock);
    hr_failure_collect(context);
    status = hr_failure_take_kept(&context->failure);
    pthread_mutex_unlock(&context->lock);
    return status;
}

void hr_abort(hr_context *context) {
    if (context && context->process == getpid())
        hr_host_store32(&context->signals->mailbox.aborted, 1, HR_RELAXED);
}
