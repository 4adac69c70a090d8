#include "harness/interruption.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <headrace/headrace.h>

#include "apps/common/signals.h"

static const int ending_signals[] = {SIGHUP, SIGINT, SIGTERM, 0};

static struct {
    void (*last_words)(void *state);
    void *state;
    pthread_t thread;
    sem_t wake;
    atomic_int signal;
} watch;

/* It stays in place, as `timeout` sends its signal twice. */
static void note_signal(int number) {
    atomic_store_explicit(&watch.signal, number, memory_order_relaxed);
    sem_post(&watch.wake);
}

/* The process then dies of the signal, as its parent expects. */
static void *await_signal(void *unused) {
    while (sem_wait(&watch.wake))
        continue;
    int number = atomic_load_explicit(&watch.signal, memory_order_relaxed);
    if (number) {
        watch.last_words(watch.state);
        signal(number, SIG_DFL);
        raise(number);
        _exit(EXIT_FAILURE); /* Linux does not let it end a container's first process. */
    }
    return unused;
}

int interruption_watch(void (*last_words)(void *state), void *state) {
    watch.last_words = last_words;
    watch.state = state;
    sem_init(&watch.wake, 0, 0);
    int error = pthread_create(&watch.thread, NULL, await_signal, NULL);
    if (error)
        return hr_set_error(-error, "cannot start a thread: %s", strerror(error));
    signals_handle(ending_signals, note_signal);
    return 0;
}

void interruption_check(void) {
    if (atomic_load_explicit(&watch.signal, memory_order_relaxed))
        pthread_join(watch.thread, NULL);
}

void interruption_end(void) {
    interruption_check();
    signals_handle(ending_signals, SIG_DFL);
    sem_post(&watch.wake);
    pthread_join(watch.thread, NULL);
}
