#include "base/exit_gate.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool exiting;
static _Atomic pid_t armed_by[HR_EXIT_HAZARDS];

/* In a forked child, the threads that hold the gate do not exist. */
static void close_gate(void) {
    bool ours = false;
    for (int hazard = 0; hazard < HR_EXIT_HAZARDS; ++hazard)
        ours |= atomic_load_explicit(&armed_by[hazard], memory_order_relaxed) == getpid();
    atomic_store_explicit(&exiting, true, memory_order_relaxed);
    if (ours && pthread_rwlock_wrlock(&gate) == 0)
        pthread_rwlock_unlock(&gate);
}

void hr_exit_gate_arm(hr_exit_hazard hazard) {
    pid_t nobody = 0;
    if (atomic_compare_exchange_strong_explicit(&armed_by[hazard], &nobody, getpid(),
                                                memory_order_relaxed, memory_order_relaxed))
        (void)atexit(close_gate);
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
