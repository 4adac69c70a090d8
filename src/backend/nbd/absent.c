/* What a build without libnbd's header has in place of this folder. */
#include <errno.h>

#include "backend/opening.h"

int hr_open_nbd(hr_opening *opening, const char *name, const hr_backend_request *request,
                hr_backend **backend) {
    (void)opening, (void)name, (void)request, (void)backend;
    return hr_set_error(-EPROTONOSUPPORT,
                        "this build cannot open NBD exports: install libnbd's header (the package "
                        "libnbd-dev) and build Headrace again");
}
