#include "io/workers.h"

#include <errno.h>
#include <unistd.h>

static int32_t make_call(const hr_io *call) {
    ssize_t result = 0;
    if (call->kind == HR_IO_READ)
        result = pread(call->descriptor, call->buffer, call->bytes, (off_t)call->offset);
    else if (call->kind == HR_IO_WRITE)
        result = pwrite(call->descriptor, call->buffer, call->bytes, (off_t)call->offset);
    else
        result = fdatasync(call->descriptor);
    return result < 0 ? -errno : (int32_t)result;
}

static void hand_back(hr_io *call, int32_t result) {
    _Atomic(hr_io *) *stack = hr_transfer_of(call)->ended;
    hr_transfer_of(call)->result = result;
    hr_io *top = atomic_load_explicit(stack, memory_order_relaxed);
    do /* The release pairs with the acquire in hr_io_workers_reap(). */
        call->next = top;
    while (!atomic_compare_exchange_weak_explicit(stack, &top, call, memory_order_release,
                                                  memory_order_relaxed));
}

void hr_io_workers_reap(_Atomic(hr_io *) *stack, hr_io_queue *ended) {
    if (!atomic_load_explicit(stack, memory_order_relaxed))
        return;
    hr_io_queue taken = {.first = atomic_exchange_explicit(stack, NULL, memory_order_acquire)};
    for (hr_io *call; (call = hr_io_queue_pop(&taken));)
        hr_io_queue_push(ended, call);
}

static void *serve(void *argument) {
    hr_io_workers *workers = argument;
    pthread_mutex_lock(&workers->threads.lock);
    while (!workers->threads.stopping) {
        hr_io *call = hr_io_queue_pop(&workers->calls);
        if (!call) {
            hr_workers_sleep(&workers->threads, HR_NO_DEADLINE);
            continue;
        }
        pthread_mutex_unlock(&workers->threads.lock);
        int32_t result = make_call(call);
        pthread_mutex_lock(&workers->threads.lock);
        --workers->unfinished; /* first, so that the caller's next call starts no needless thread */
        hand_back(call, result);
    }
    pthread_mutex_unlock(&workers->threads.lock);
    return NULL;
}

/* Starts a thread for each call that has none. Fewer will do, but with none at all the calls fail:
 * as -ENOMEM, because the executor would retry pthread_create()'s -EAGAIN without end. */
static void start_threads(hr_io_workers *workers) {
    while (workers->threads.started < workers->unfinished &&
           hr_workers_add(&workers->threads, HR_MAX_WORKERS, "hr-io", serve, workers) == 0) {
    }
    if (workers->threads.started)
        return;
    for (hr_io *call; (call = hr_io_queue_pop(&workers->calls)); --workers->unfinished) {
        hr_transfer_of(call)->operation->unmade = true;
        hand_back(call, -ENOMEM);
    }
}

void hr_io_workers_submit(hr_io_workers *workers, hr_io_queue *calls) {
    uint32_t count = 0;
    pthread_mutex_lock(&workers->threads.lock);
    for (hr_io *call; (call = hr_io_queue_pop(calls)); ++count)
        hr_io_queue_push(&workers->calls, call);
    workers->unfinished += count;
    start_threads(workers);
    pthread_mutex_unlock(&workers->threads.lock);
    while (count--)
        pthread_cond_signal(&workers->threads.wake);
}
