/* Stands in for the driver where libnvme's headers were missing. */
#include <errno.h>

#include "headrace/nvme.h"
#include "queue/nvme/store.h"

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

int hr_nvme_store_open(hr_store *store, unsigned flags) {
    (void)flags;
    int status = refuse();
    return hr_set_error(status, "cannot open '%s': %s", store->name, hr_last_error());
}

void hr_nvme_store_explain_failure(const hr_store *store, int status, char *text, size_t size) {
    (void)store, (void)status, (void)text, (void)size;
}
