/* What portable.c and its kernel share. */
#ifndef EXAMPLES_PORTABLE_H
#define EXAMPLES_PORTABLE_H

#include <headrace/launch.h>

enum {
    PIECE_BYTES = 4096
};

struct count_arguments {
    hr_view file;
    uint64_t *counts; /* one for each thread */
};

extern const hr_kernel count_newlines;

#endif
