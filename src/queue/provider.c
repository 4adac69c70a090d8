#include "queue/provider.h"

#include "base/store_kind.h"
#include "queue/engine/engine.h"
#include "queue/nvme/provider.h"

const hr_provider *hr_provider_for(const char *store_name) {
    return hr_store_kind_of(store_name, NULL) == HR_KIND_NVME ? &hr_nvme_provider
                                                              : &hr_engine_provider;
}
