#include "cache/quotas.h"

#include <sys/param.h>

enum {
    ALIGNMENT = 128
};

/* The part of each that wants more than `level`, once the others have what they want. */
static uint64_t next_level(const hr_quota *quotas, uint32_t count, uint64_t bytes, uint64_t level) {
    uint32_t hungry = 0;
    for (uint32_t i = 0; i < count; ++i) {
        hungry += quotas[i].bytes > level;
        bytes -= quotas[i].bytes > level ? 0 : quotas[i].bytes;
    }
    return hungry ? bytes / hungry : level;
}

void hr_quotas_divide(hr_quota *quotas, uint32_t count, uint64_t bytes) {
    uint64_t level = 0;
    for (uint64_t next = 0; (next = next_level(quotas, count, bytes, level)) > level;)
        level = next;
    uint64_t spare = bytes;
    for (uint32_t i = 0; i < count; ++i)
        spare -= MIN(quotas[i].bytes, level);
    uint64_t start = 0;
    for (uint32_t i = 0; i < count; ++i) {
        uint64_t quota = (MIN(quotas[i].bytes, level) + spare / count) / ALIGNMENT * ALIGNMENT;
        quotas[i] = (hr_quota){start, quota};
        start += quota;
    }
}
