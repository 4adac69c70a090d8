#include "harness/crew.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <headrace/headrace.h>

#include "harness/result.h"

struct crew {
    const struct crew_job *job;
    pthread_mutex_t gate; /* held until it is known how many threads the barrier is for */
    pthread_barrier_t barrier;
    atomic_uint ranks;
    atomic_int status;
    char cause[TEXT_BYTES];
};

/* hr_last_error() belongs to one thread, so the first failure's text is carried over. */
static int record(struct crew *crew, int status) {
    int none = 0;
    if (status && atomic_compare_exchange_strong(&crew->status, &none, status))
        snprintf(crew->cause, sizeof(crew->cause), "%s", hr_last_error());
    return status;
}

static void *run_member(void *argument) {
    struct crew *crew = argument;
    const struct crew_job *job = crew->job;
    uint32_t rank = atomic_fetch_add(&crew->ranks, 1);
    pthread_mutex_lock(&crew->gate);
    pthread_mutex_unlock(&crew->gate);
    bool prepared = !job->prepare || !record(crew, job->prepare(job->state, rank));
    pthread_barrier_wait(&crew->barrier); /* all are prepared */
    pthread_barrier_wait(&crew->barrier); /* the timer runs */
    if (!atomic_load(&crew->status))
        record(crew, job->work(job->state, rank));
    pthread_barrier_wait(&crew->barrier); /* all have worked */
    pthread_barrier_wait(&crew->barrier); /* the timer has stopped */
    if (prepared && job->finish)
        job->finish(job->state, rank);
    return NULL;
}

int crew_run(const struct crew_job *job, struct timer *timer) {
    if (job->threads > MAX_CREW)
        return hr_set_error(-EINVAL, "the benchmarks use at most %d threads", MAX_CREW);
    struct crew crew = {.job = job, .gate = PTHREAD_MUTEX_INITIALIZER};
    pthread_t threads[MAX_CREW];
    uint32_t started = 0;
    pthread_mutex_lock(&crew.gate);
    for (; started < job->threads; started++) {
        int error = pthread_create(&threads[started], NULL, run_member, &crew);
        if (error) {
            record(&crew, hr_set_error(-error, "cannot start a thread: %s", strerror(error)));
            break;
        }
    }
    pthread_barrier_init(&crew.barrier, NULL, started + 1);
    pthread_mutex_unlock(&crew.gate);

    struct timer interval;
    pthread_barrier_wait(&crew.barrier);
    timer_start(&interval);
    pthread_barrier_wait(&crew.barrier);
    pthread_barrier_wait(&crew.barrier);
    timer_stop(&interval);
    pthread_barrier_wait(&crew.barrier);
    if (timer)
        *timer = interval;

    while (started)
        pthread_join(threads[--started], NULL);
    pthread_barrier_destroy(&crew.barrier);
    int status = atomic_load(&crew.status);
    return status ? hr_set_error(status, "%s", crew.cause) : 0;
}
