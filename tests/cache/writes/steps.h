/* A test describes device calls as steps in pinned memory, and one kernel carries them out. So the
 * tests are plain C, and nvcc compiles the library once for all of them. */
#ifndef TESTS_CACHE_WRITES_STEPS_H
#define TESTS_CACHE_WRITES_STEPS_H

#include "headrace/device.h"
#include "headrace/launch.h"

/* The writes come first, then the reads. */
typedef enum call {
    CALL_WRITE,
    CALL_WRITE_ASYNC,
    CALL_WRITE_THROUGH,
    CALL_WRITE_SPAN,
    CALL_WRITE_ELEMENTS, /* a byte at a time */
    CALL_READ,
    CALL_READ_ASYNC,
    CALL_READ_UNCACHED,
    CALL_READ_SPAN,
    CALL_PREFETCH,
    CALL_FLUSH,
    CALL_FLUSH_IN_SPAN, /* while holding the range for writing */
    CALL_PAUSE,         /* makes no device call until the host opens the gate */
    CALL_PAUSE_IN_SPAN,
    CALL_SUBMIT, /* `count` of `ranges`, or else the step's own range */
    CALL_TEAM_SUBMIT,
    CALL_WAIT_FOR, /* the ticket of the `other` step, then copies what that has read */
    CALL_POLL_FOR, /* the same with hr_test() */
    CALL_COPY,     /* from the view and offset of the `other` step */
    CALL_COPY_BUFFER,
    CALL_GROUP_POLL,
    CALL_GROUP_KEEP_POLLING,
    CALL_GROUP_WAIT_ANY,
    CALL_GROUP_WAIT_ALL
} call;

/* Each word is written by one side only. */
typedef struct gate {
    uint32_t reached;
    uint32_t open;
} gate;

typedef struct step {
    enum call call;
    hr_operation operation;
    hr_view view;
    hr_range range;
    const hr_range *ranges;
    uint32_t count; /* of ranges, or of a team's members */
    uint32_t rank;
    hr_group *group;
    uint64_t tag;
    const struct step *other;
    struct gate *gate;
    bool leaves; /* its ticket for others to wait on */

    hr_ticket ticket;
    hr_completion completion;
    int status;
    uint32_t done;
} step;

/* Each thread takes `length` steps in a row. */
typedef struct step_arguments {
    step *steps;
    uint64_t count;
    uint64_t length;
} step_arguments;

/* Each warp or block takes one step. */
typedef struct team_arguments {
    const step *steps;
    uint64_t count;
    bool blocks;
    int expected;
    uint32_t *surprised; /* set by any thread that gets another status */
} team_arguments;

/* Item i adds i + 1 to 32-bit counter number pattern_word(i) % counters. */
typedef struct add_arguments {
    hr_view view;
    uint64_t items;
    uint64_t counters;
} add_arguments;

/* Record i has a field of 8 bytes for each element type, and each field starts with i % 100. */
typedef struct element_arguments {
    hr_view view;
    uint64_t records;
    uint32_t *wrong; /* set if a load does not give what was just stored */
} element_arguments;

enum {
    FIELD_BYTES = 8,
    FIELD_VALUES = 100
};

extern const hr_kernel run_steps, run_teams, add_atomically, store_elements;

#endif
