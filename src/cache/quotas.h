/* Dividing some memory among those who each want a part of it. */
#ifndef HEADRACE_CACHE_QUOTAS_H
#define HEADRACE_CACHE_QUOTAS_H

#include <stdint.h>

typedef struct hr_quota {
    uint64_t start;
    uint64_t bytes;
} hr_quota;

/* Replaces the bytes that each wants with those that it gets. None gets more than it wants while
 * another has less, and those who want more than there is get equal parts. What nobody wants is
 * spread evenly, for stores to come. */
void hr_quotas_divide(hr_quota *quotas, uint32_t count, uint64_t bytes);

#endif
