/* One line of progress on standard error, which is shown only if that is a terminal. */
#ifndef APPS_COMMON_PROGRESS_H
#define APPS_COMMON_PROGRESS_H

#include <stdint.h>

void progress_enable(void);

/* Cheap enough to call often: it draws ten times a second at most. `total` is 0 if unknown. */
void progress_show(const char *step, uint64_t done, uint64_t total);

/* Erases the line. Call it before printing anything else. */
void progress_clear(void);

#endif
