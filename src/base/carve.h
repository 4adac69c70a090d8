/* Laying several arrays out in one block. Carving from a NULL base only measures. */
#ifndef HEADRACE_BASE_CARVE_H
#define HEADRACE_BASE_CARVE_H

#include <stddef.h>

typedef struct hr_carver {
    char *base;
    size_t used;
} hr_carver;

static inline void *hr_carve(hr_carver *carver, size_t bytes, size_t alignment) {
    size_t start = (carver->used + alignment - 1) / alignment * alignment;
    carver->used = start + bytes;
    return carver->base ? carver->base + start : NULL;
}

#endif
