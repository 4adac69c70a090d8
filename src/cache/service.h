/* The thread that launches the service kernel when completions lie unreaped. It is apart from the
 * engine because a CUDA call can block for as long as a user's kernel runs. */
#ifndef HEADRACE_CACHE_SERVICE_H
#define HEADRACE_CACHE_SERVICE_H

#include "device/device.h"
#include "headrace/impl/state.h"

typedef struct hr_service hr_service;

/* `dismissed` is a pinned word. All the other calls ignore a NULL service. */
int hr_service_create(hr_device *device, hr_state *state, uint32_t *dismissed,
                      hr_service **service);
void hr_service_destroy(hr_service *service);

/* Asks for a launch, without waiting. */
void hr_service_request(void *service);

/* Between these, the kernel is not running. They nest. */
void hr_service_pause(hr_service *service);
void hr_service_resume(hr_service *service);

#endif
