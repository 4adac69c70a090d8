/* Keeping hr_last_error() across calls that may overwrite it, such as those that clean up. */
#ifndef HEADRACE_BASE_ERROR_H
#define HEADRACE_BASE_ERROR_H

/* Room for the longest path, and its cause. */
enum {
    HR_MESSAGE_BYTES = 5120
};

typedef struct hr_saved_error {
    int status;
    char message[HR_MESSAGE_BYTES];
} hr_saved_error;

/* Returns `status` with a copy of hr_last_error(). */
hr_saved_error hr_error_save(int status);

/* Saves a failure, unless `saved` has one already. */
void hr_error_keep_first(hr_saved_error *saved, int status);

/* Puts the message back, and returns the status. */
int hr_error_restore(const hr_saved_error *saved);

#endif
