/* NVIDIA's cuFile (GPUDirect Storage), which is loaded at run time. */
#ifndef HEADRACE_TRANSFER_CUFILE_H
#define HEADRACE_TRANSFER_CUFILE_H

#include "transfer/batch.h"

enum {
    HR_CUFILE_REASON_BYTES = 400
};

typedef struct hr_cufile_decision {
    hr_route route; /* HR_ROUTE_STAGED if cuFile is not to be used */
    char reason[HR_CUFILE_REASON_BYTES];
} hr_cufile_decision;

/* Decides once for each store and `setting`, an hr_switch, and registers the file if it may. */
void hr_cufile_decide(hr_store *store, uint32_t setting, hr_cufile_decision *decision);
void hr_cufile_close(hr_store *store);

/* Blocks, on a thread for which the GPU is current. Returns 0 or a code for hr_cufile_failure(). */
int hr_cufile_move(const hr_part *part, bool writes);

/* Returns the errno of such a code and sets its message, which the store's decision mentions. */
int hr_cufile_failure(hr_store *store, int code);

/* Returns whether cuFile is in use and took the buffer. */
bool hr_cufile_register(hr_device *device, uint32_t setting, void *buffer, size_t bytes);
void hr_cufile_unregister(hr_device *device, void *buffer);

#endif
