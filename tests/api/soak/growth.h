/* What the process holds between laps, when no context is open. */
#ifndef TESTS_API_SOAK_GROWTH_H
#define TESTS_API_SOAK_GROWTH_H

#include <stdbool.h>

/* Before anything is allocated. */
void growth_prepare(void);

/* Measures, and raises the baseline to that while `warming`. `device` is as in hr_options. */
void growth_measure(int device, bool warming);

/* Prints the last measurement, and ends the line. */
void growth_print(void);

/* Prints the baseline beside the least of the last few measurements, and returns whether any of
 * those has grown by more than is allowed. */
bool growth_report(int device);

#endif
