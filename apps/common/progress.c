#include "apps/common/progress.h"

#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    DRAWS_PER_SECOND = 10,
    NANOSECONDS_PER_DRAW = 1000 * 1000 * 1000 / DRAWS_PER_SECOND,
    PERCENT = 100
};

static bool enabled;
static int columns; /* that the line takes up now */
static int64_t last_draw;

void progress_enable(void) {
    enabled = isatty(STDERR_FILENO);
}

void progress_show(const char *step, uint64_t done, uint64_t total) {
    if (!enabled)
        return;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t draw = now.tv_sec * DRAWS_PER_SECOND + now.tv_nsec / NANOSECONDS_PER_DRAW;
    if (draw == last_draw)
        return;
    last_draw = draw;
    progress_clear();
    columns = total ? fprintf(stderr, "%s: %.0f%%", step, (double)done * PERCENT / (double)total)
                    : fprintf(stderr, "%s...", step);
}

void progress_clear(void) {
    /* Spaces work on terminals that know no escape codes. */
    if (columns > 0)
        fprintf(stderr, "\r%*s\r", columns, "");
    columns = 0;
}
