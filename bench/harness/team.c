#include "harness/team.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <headrace/headrace.h>

#include "harness/result.h"

struct team {
    const struct team_job *job;
    pthread_mutex_t gate; /* held until it is known how many threads the barrier is for */
    pthread_barrier_t barrier;
    atomic_uint ranks;
    atomic_int status;
    char cause[TEXT_BYTES];
};

/* hr_last_error() belongs to one thread, so the first failure's text is carried over. */
static int record(struct team *team, int status) {
    int none = 0;
    if (status && atomic_compare_exchange_strong(&team->status, &none, status))
        snprintf(team->cause, sizeof(team->cause), "%s", hr_last_error());
    return status;
}

static void *run_member(void *argument) {
    struct team *team = argument;
    const struct team_job *job = team->job;
    uint32_t rank = atomic_fetch_add(&team->ranks, 1);
    pthread_mutex_lock(&team->gate);
    pthread_mutex_unlock(&team->gate);
    bool prepared = !job->prepare || !record(team, job->prepare(job->state, rank));
    pthread_barrier_wait(&team->barrier); /* all are prepared */
    pthread_barrier_wait(&team->barrier); /* the timer runs */
    if (!atomic_load(&team->status))
        record(team, job->work(job->state, rank));
    pthread_barrier_wait(&team->barrier); /* all have worked */
    pthread_barrier_wait(&team->barrier); /* the timer has stopped */
    if (prepared && job->finish)
        job->finish(job->state, rank);
    return NULL;
}

int team_run(const struct team_job *job, struct timer *timer) {
    if (job->threads > MAX_TEAM_THREADS)
        return hr_set_error(-EINVAL, "the benchmarks use at most %d threads", MAX_TEAM_THREADS);
    struct team team = {.job = job, .gate = PTHREAD_MUTEX_INITIALIZER};
    pthread_t threads[MAX_TEAM_THREADS];
    uint32_t started = 0;
    pthread_mutex_lock(&team.gate);
    for (; started < job->threads; started++) {
        int error = pthread_create(&threads[started], NULL, run_member, &team);
        if (error) {
            record(&team, hr_set_error(-error, "cannot start a thread: %s", strerror(error)));
            break;
        }
    }
    pthread_barrier_init(&team.barrier, NULL, started + 1);
    pthread_mutex_unlock(&team.gate);

    struct timer interval;
    pthread_barrier_wait(&team.barrier);
    timer_start(&interval);
    pthread_barrier_wait(&team.barrier);
    pthread_barrier_wait(&team.barrier);
    timer_stop(&interval);
    pthread_barrier_wait(&team.barrier);
    if (timer)
        *timer = interval;

    while (started)
        pthread_join(threads[--started], NULL);
    pthread_barrier_destroy(&team.barrier);
    int status = atomic_load(&team.status);
    return status ? hr_set_error(status, "%s", team.cause) : 0;
}
