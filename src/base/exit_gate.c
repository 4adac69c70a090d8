#include "base/exit_gate.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool exiting;
static _Atomic pid_t armed_by[HR_EXIT_HAZARDS];
static _Atomic(void (*)(void)) first_work;

static void run_first(void) {
    void (*work)(void) = atomic_load_explicit(&first_work, memory_order_relaxed);
    if (work && !atomic_load_explicit(&exiting, memory_order_relaxed))
        work();
}

/* In a forked child, the threads that hold the gate do not exist. */
static void shut(void) {
    bool ours = false;
    for (int hazard = 0; hazard < HR_EXIT_HAZARDS; ++hazard)
        ours |= atomic_load_explicit(&armed_by[hazard], memory_order_relaxed) == getpid();
    atomic_store_explicit(&exiting, true, memory_order_relaxed);
    if (ours && pthread_rwlock_wrlock(&gate) == 0)
        pthread_rwlock_unlock(&gate);
}

static void close_gate(void) {
    run_first();
    shut();
}

void hr_exit_gate_arm(hr_exit_hazard hazard) {
    pid_t nobody = 0;
    if (atomic_compare_exchange_strong_explicit(&armed_by[hazard], &nobody, getpid(),
                                                memory_order_relaxed, memory_order_relaxed))
        (void)atexit(close_gate);
}

/* CUDA may have set up its handlers after the first call, and they would run before this one. */
void hr_exit_gate_run_first(void (*work)(void), bool needs_cuda) {
    static atomic_bool registered[2];
    atomic_store_explicit(&first_work, work, memory_order_relaxed);
    if (!atomic_exchange_explicit(&registered[needs_cuda], true, memory_order_relaxed))
        (void)atexit(run_first);
}

/* In glibc, exit() from a handler runs the remaining handlers, and replaces the status. */
void hr_exit_gate_fail(void) {
    atomic_store_explicit(&first_work, NULL, memory_order_relaxed);
    shut();
    exit(EXIT_FAILURE);
}

bool hr_exit_gate_enter(void) {
    /* The first look keeps a stream of newcomers from starving exit() of the lock. */
    if (atomic_load_explicit(&exiting, memory_order_relaxed))
        return false;
    pthread_rwlock_rdlock(&gate);
    if (!atomic_load_explicit(&exiting, memory_order_relaxed))
        return true;
    pthread_rwlock_unlock(&gate);
    return false;
}

void hr_exit_gate_leave(void) {
    pthread_rwlock_unlock(&gate);
}
