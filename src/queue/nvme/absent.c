/* Stands in for the driver where libnvme's headers were missing. */
#include <errno.h>

#include "headrace/nvme.h"
#include "queue/nvme/provider.h"

static int refuse(void) {
    return hr_set_error(-ENOTSUP, "Headrace was built without its NVMe driver, which needs "
                                  "libnvme's headers (libnvme-dev)");
}

bool hr_nvme_supported(void) {
    return false;
}

int hr_nvme_identify(const char *address, hr_nvme_info *info, size_t size,
                     void (*visit)(void *argument, const hr_nvme_namespace_info *space),
                     void *argument) {
    (void)address, (void)info, (void)size, (void)visit, (void)argument;
    return refuse();
}

static int open_store(hr_initiator *initiator, const char *name, const hr_backend_request *request,
                      hr_namespace *space, hr_store_state *state) {
    (void)initiator, (void)request, (void)space, (void)state;
    int status = refuse();
    return hr_set_error(status, "cannot open '%s': %s", name, hr_last_error());
}

const hr_provider hr_nvme_provider = {.open = open_store};
