/* Ends the process if a thread stays at one thing for too long, and says what each was doing. */
#ifndef TESTS_API_SOAK_WATCHDOG_H
#define TESTS_API_SOAK_WATCHDOG_H

#include <stdint.h>

enum {
    WATCHED_THREADS = 4
};

void watchdog_start(uint32_t patience_seconds);
void watchdog_stop(void);

/* Thread number `thread` starts on something new. */
void watchdog_note(uint32_t thread, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* It has nothing to do. */
void watchdog_rest(uint32_t thread);

/* For any thread: prints the message and the notes, and ends the process. */
_Noreturn void soak_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
