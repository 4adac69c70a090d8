/* What tests ask of the processes that they start. */
#ifndef TESTS_SUPPORT_CHILD_H
#define TESTS_SUPPORT_CHILD_H

#include <errno.h>
#include <string.h>
#include <sys/wait.h>

#include "headrace/headrace.h"
#include "support/scratch.h"

static inline void assert_exits_cleanly(pid_t child) {
    int status = -1;
    assert_true(child > 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

/* In a forked child: whether a call failed because its context is the parent's, and said so. */
static inline bool refused_in_child(int status) {
    return status == -ECHILD && strstr(hr_last_error(), "fork");
}

#endif
