/* The engine's side of the rings: fetching commands, running them, and posting completions. */
#ifndef HEADRACE_QUEUE_ENGINE_CONTROLLER_H
#define HEADRACE_QUEUE_ENGINE_CONTROLLER_H

#include "queue/engine/engine.h"

typedef struct hr_controller hr_controller;

int hr_controller_create(const hr_rings *rings, hr_controller **controller);
void hr_controller_free(hr_controller *controller);
void hr_controller_attach(hr_controller *controller, uint32_t namespace_id,
                          const hr_namespace *space);

enum {
    HR_LARGEST_BATCH = 32 /* as many as a warp sends or completes at once */
};

/* Starts up to `maximum` of one queue's commands, and returns how many. Any thread may serve any
 * queue.
 */
uint32_t hr_controller_serve(hr_controller *controller, uint32_t queue, uint32_t maximum,
                             hr_executor *executor);

/* Whether some completion that was waiting at the last call is waiting still. One caller only. */
bool hr_controller_neglected(hr_controller *controller);

#endif
