/* The host's size, as the library sees it. */
#include "base/host.h"
#include "native.h"

uint32_t native_core_count(void) {
    return hr_core_count();
}

uint64_t native_memory_bytes(void) {
    return hr_memory_bytes();
}
