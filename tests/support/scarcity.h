/* Counts the program's allocations, and fails a chosen one. The linker routes the calls here. */
#ifndef TESTS_SUPPORT_SCARCITY_H
#define TESTS_SUPPORT_SCARCITY_H

#include <stdbool.h>

typedef enum resource {
    RESOURCE_HOST, /* memory, threads and event descriptors */
    RESOURCE_CUDA, /* GPU and pinned memory */
    RESOURCE_CALL, /* system calls, for a program that wraps them itself */
    RESOURCES
} resource;

/* Makes the `number`th request from now fail. */
void scarcity_begin(resource kind, long number);

/* Stops that, and gives whether the request came. */
bool scarcity_end(resource kind);

/* Blocks of memory taken, less those given back. */
long scarcity_held(resource kind);

/* For a wrapper: counts a request, and gives true, with ENOMEM in errno, if it is to fail. */
bool scarcity_refuses(resource kind);

/* Starts the definition of what the linker's --wrap puts in front of `name`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): these are parts of declarations */
#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
