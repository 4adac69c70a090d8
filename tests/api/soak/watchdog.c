#include "api/soak/watchdog.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "support/scratch.h"

enum {
    NOTE_BYTES = 200
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    char text[NOTE_BYTES];
    uint32_t seconds; /* as the watchdog has counted them, so a stopped process has no hang */
} notes[WATCHED_THREADS];
static uint32_t patience;
static pthread_t watchdog;
static sem_t stop;

void watchdog_note(uint32_t thread, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&lock);
    vsnprintf(notes[thread].text, NOTE_BYTES, format, arguments);
    notes[thread].seconds = 0;
    pthread_mutex_unlock(&lock);
    va_end(arguments);
}

void watchdog_rest(uint32_t thread) {
    watchdog_note(thread, "%s", "");
}

/* Not by exit(), whose handlers could wait for a GPU that hangs. */
void soak_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&lock);
    fputs("the soak failed: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    for (uint32_t i = 0; i < WATCHED_THREADS; ++i)
        if (*notes[i].text)
            fprintf(stderr, "  thread %u, for %u s: %s\n", i, notes[i].seconds, notes[i].text);
    fprintf(stderr, "its files are left in %s\n", scratch_path(""));
    _exit(1);
}

static void *watch(void *unused) {
    for (;;) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        ++until.tv_sec;
        if (sem_timedwait(&stop, &until) == 0)
            return unused;
        bool hangs = false;
        pthread_mutex_lock(&lock);
        for (uint32_t i = 0; i < WATCHED_THREADS; ++i)
            hangs |= *notes[i].text && ++notes[i].seconds > patience;
        pthread_mutex_unlock(&lock);
        if (hangs)
            soak_fail("a thread hangs");
    }
}

void watchdog_start(uint32_t patience_seconds) {
    patience = patience_seconds;
    sem_init(&stop, 0, 0);
    assert_int_equal(pthread_create(&watchdog, NULL, watch, NULL), 0);
}

void watchdog_stop(void) {
    sem_post(&stop);
    pthread_join(watchdog, NULL);
    sem_destroy(&stop);
}
