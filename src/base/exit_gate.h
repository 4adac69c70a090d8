/* Keeps the library's threads out of CUDA, and out of its memory, while exit() takes it down. */
#ifndef HEADRACE_BASE_EXIT_GATE_H
#define HEADRACE_BASE_EXIT_GATE_H

#include <stdbool.h>

typedef enum hr_exit_hazard {
    HR_EXIT_CUDA,
    HR_EXIT_CUFILE,
    HR_EXIT_HAZARDS
} hr_exit_hazard;

/* Exit handlers run last to first, so call this once the hazard has set up its own. */
void hr_exit_gate_arm(hr_exit_hazard hazard);

/* Has exit() call `work` while the gate is open, and, if it `needs_cuda`, before CUDA goes. It may
 * be called more than once. There is only one such function. */
void hr_exit_gate_run_first(void (*work)(void), bool needs_cuda);

/* For `work`: goes on with exit(), now with a failing status, and does not call it again. */
_Noreturn void hr_exit_gate_fail(void);

/* Returns false if the process is exiting. Otherwise exit() waits for hr_exit_gate_leave(). */
bool hr_exit_gate_enter(void);
void hr_exit_gate_leave(void);

#endif
