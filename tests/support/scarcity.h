/* Counts the program's allocations, and fails a chosen one. The linker routes the calls here. */
#ifndef TESTS_SUPPORT_SCARCITY_H
#define TESTS_SUPPORT_SCARCITY_H

#include <stdbool.h>

typedef enum resource {
    RESOURCE_HOST,         /* memory, threads and event descriptors */
    RESOURCE_CUDA,         /* GPU and pinned memory */
    RESOURCE_REGISTRATION, /* of host memory with CUDA, which scarcity_held() does not count */
    RESOURCES
} resource;

/* Makes the `number`th request from now fail. */
void scarcity_begin(resource kind, long number);

/* Stops that, and returns whether the request came. */
bool scarcity_end(resource kind);

/* Blocks of memory taken, less those given back. */
long scarcity_held(resource kind);

#endif
