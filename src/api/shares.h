/* Dividing some memory among those who each want a part of it. */
#ifndef HEADRACE_API_SHARES_H
#define HEADRACE_API_SHARES_H

#include <stdint.h>

typedef struct hr_share {
    uint64_t start;
    uint64_t bytes;
} hr_share;

/* Replaces the bytes that each wants with those that it gets. None gets more than it wants while
 * another has less, and those who want more than there is get equal parts. What nobody wants is
 * spread evenly, for stores to come. */
void hr_shares_divide(hr_share *shares, uint32_t count, uint64_t bytes);

#endif
