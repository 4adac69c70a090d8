/* nvme:// stores. Their back ends have no start(): device threads send their commands. */
#ifndef HEADRACE_QUEUE_NVME_STORE_H
#define HEADRACE_QUEUE_NVME_STORE_H

#include "cache/context.h"
#include "queue/nvme/name.h"

/* Gives the store its back end, and the state that device threads need of the drive. Needs
 * `changing`, as does closing the back end. Both may wait for the device. */
int hr_nvme_store_open(hr_store *store, unsigned flags);

/* Adds to `text` what the drive last reported, if that is what device threads call `status`. */
void hr_nvme_store_explain_failure(const hr_store *store, int status, char *text, size_t size);

#endif
