/* A run takes minutes, so one that Ctrl-C or `timeout` ends still reports what it has finished. */
#ifndef BENCH_HARNESS_INTERRUPTION_H
#define BENCH_HARNESS_INTERRUPTION_H

/* From now on, a signal that would end the process first has another thread call `last_words`,
 * while the other threads run on. */
int interruption_watch(void (*last_words)(void *state), void *state);

/* Does not return if a signal has come, since that may have spoilt the work before it. */
void interruption_check(void);

/* The same, and gives the signals their old meaning. */
void interruption_end(void);

#endif
