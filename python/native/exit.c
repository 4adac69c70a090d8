/* The ends of a process that Python does not see to: its status, and a worker's termination. */
#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "native.h"

static sem_t terminated;
static _Atomic pid_t failed_process;
static _Atomic pid_t flusher_process; /* that has the thread below */

/* In glibc, exit() from a handler runs the remaining handlers, and replaces the status. */
static void fail(void) {
    if (atomic_load_explicit(&failed_process, memory_order_relaxed) == getpid())
        exit(EXIT_FAILURE);
}

void native_fail_at_exit(void) {
    if (!atomic_exchange_explicit(&failed_process, getpid(), memory_order_relaxed))
        (void)atexit(fail);
}

static void die(void) {
    signal(SIGTERM, SIG_DFL);
    kill(getpid(), SIGTERM);
}

static void wake_flusher(int number) {
    (void)number;
    if (atomic_load_explicit(&flusher_process, memory_order_relaxed) == getpid())
        sem_post(&terminated); /* NOLINT(bugprone-signal-handler,cert-sig30-c): POSIX allows it. */
    else
        die();
}

/* A thread of its own, since a handler of Python's would wait for the main thread, and a worker
 * that is stuck could then not be terminated. */
static void *flush_and_die(void *unused) {
    while (sem_wait(&terminated) != 0 && errno == EINTR) {
    }
    if (hr_flush_all())
        dprintf(STDERR_FILENO, "headrace: writes were lost at termination: %s\n", hr_last_error());
    die();
    return unused;
}

void native_flush_at_termination(void) {
    struct sigaction action;
    pthread_t thread;
    if (sigaction(SIGTERM, NULL, &action) != 0 ||
        (action.sa_handler != SIG_DFL && action.sa_handler != wake_flusher) ||
        sem_init(&terminated, 0, 0) != 0 || pthread_create(&thread, NULL, flush_and_die, NULL) != 0)
        return;
    pthread_detach(thread);
    atomic_store_explicit(&flusher_process, getpid(), memory_order_relaxed);
    action = (struct sigaction){.sa_handler = wake_flusher, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
}
