/* Catching the signals that would end a command. */
#ifndef APPS_COMMON_SIGNALS_H
#define APPS_COMMON_SIGNALS_H

/* Gives `handler`, which may be SIG_DFL, to each signal of a list that ends with 0. Those that are
 * ignored, as under nohup, stay so. */
void signals_handle(const int *numbers, void (*handler)(int));

#endif
