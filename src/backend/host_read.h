/* Reading a back end on the caller's thread, with no engine. */
#ifndef HEADRACE_BACKEND_HOST_READ_H
#define HEADRACE_BACKEND_HOST_READ_H

#include "backend/backend.h"

/* Returns 0 if the back end starts with these bytes, -ESTALE if it does not, or the read's error.
 * It is aborted whenever it has been silent for `timeout_ms`. */
int hr_host_compare(hr_backend *backend, const char *expected, size_t bytes, uint32_t timeout_ms);

#endif
