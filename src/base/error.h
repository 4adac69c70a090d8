/* The size of hr_last_error()'s text, for code that keeps a copy of it. */
#ifndef HEADRACE_BASE_ERROR_H
#define HEADRACE_BASE_ERROR_H

/* Room for the longest path, and its cause. */
enum {
    HR_MESSAGE_BYTES = 5120
};

#endif
