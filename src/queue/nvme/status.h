/* A drive's statuses in words. */
#ifndef HEADRACE_QUEUE_NVME_STATUS_H
#define HEADRACE_QUEUE_NVME_STATUS_H

#include <stdint.h>

/* `status` is a type in bits 8-10 and a code in bits 0-7. The words can follow "it reports". */
const char *hr_nvme_status_name(uint32_t status);

#endif
