#include "support/scarcity.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

/* Starts the definition of what the linker's --wrap puts in front of `name`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): these are parts of declarations */
#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters
/* NOLINTEND(bugprone-macro-parentheses) */

static atomic_long countdown[RESOURCES];
static atomic_long held[RESOURCES];

void scarcity_begin(resource kind, long number) {
    countdown[kind] = number;
}

bool scarcity_end(resource kind) {
    return atomic_exchange(&countdown[kind], 0) <= 0;
}

long scarcity_held(resource kind) {
    return held[kind];
}

/* Relaxed, so that ThreadSanitizer does not take every allocation for synchronisation. */
static long add(atomic_long *counter, long amount) {
    return atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static bool refuses(resource kind) {
    if (add(&countdown[kind], -1) != 1)
        return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block) {
    add(&held[RESOURCE_HOST], block != NULL);
    return block;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these are parts of declarations */
#define WRAP_ALLOCATOR(name, parameters, arguments)                                                \
    WRAP(void *, name, parameters) {                                                               \
        return refuses(RESOURCE_HOST) ? NULL : counted(__real_##name arguments);                   \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

WRAP_ALLOCATOR(malloc, (size_t bytes), (bytes))
WRAP_ALLOCATOR(calloc, (size_t count, size_t size), (count, size))
WRAP_ALLOCATOR(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
WRAP_ALLOCATOR(strdup, (const char *text), (text))
WRAP_ALLOCATOR(strndup, (const char *text, size_t maximum), (text, maximum))

/* The stream stands for its buffer, which its user frees. */
WRAP(FILE *, open_memstream, (char **text, size_t *size)) {
    return refuses(RESOURCE_HOST) ? NULL : counted(__real_open_memstream(text, size));
}

WRAP(void *, realloc, (void *block, size_t bytes)) {
    void *moved = refuses(RESOURCE_HOST) ? NULL : __real_realloc(block, bytes);
    return block ? moved : counted(moved);
}

WRAP(char *, realpath, (const char *path, char *place)) {
    if (place)
        return __real_realpath(path, place);
    return refuses(RESOURCE_HOST) ? NULL : counted(__real_realpath(path, NULL));
}

static int print_anew(char **text, const char *format, va_list arguments) {
    int length = refuses(RESOURCE_HOST) ? -1 : vasprintf(text, format, arguments);
    add(&held[RESOURCE_HOST], length >= 0);
    return length;
}

WRAP(int, asprintf, (char **text, const char *format, ...)) {
    va_list arguments;
    va_start(arguments, format);
    int length = print_anew(text, format, arguments);
    va_end(arguments);
    return length;
}

/* What _FORTIFY_SOURCE makes of asprintf(). */
WRAP(int, __asprintf_chk, (char **text, int level, const char *format, ...)) {
    (void)level;
    va_list arguments;
    va_start(arguments, format);
    int length = print_anew(text, format, arguments);
    va_end(arguments);
    return length;
}

WRAP(void, free, (void *block)) {
    add(&held[RESOURCE_HOST], -(block != NULL));
    __real_free(block);
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument)) {
    return refuses(RESOURCE_HOST) ? EAGAIN
                                  : __real_pthread_create(thread, attributes, run, argument);
}

WRAP(int, eventfd, (unsigned count, int flags)) {
    return refuses(RESOURCE_HOST) ? -1 : __real_eventfd(count, flags);
}

#ifdef WITH_CUDA
#include <driver_types.h>

static cudaError_t tallied(cudaError_t error, long change) {
    add(&held[RESOURCE_CUDA], error ? 0 : change);
    return error;
}

WRAP(cudaError_t, cudaMalloc, (void **block, size_t bytes)) {
    return refuses(RESOURCE_CUDA) ? cudaErrorMemoryAllocation
                                  : tallied(__real_cudaMalloc(block, bytes), 1);
}

WRAP(cudaError_t, cudaHostAlloc, (void **block, size_t bytes, unsigned flags)) {
    return refuses(RESOURCE_CUDA) ? cudaErrorMemoryAllocation
                                  : tallied(__real_cudaHostAlloc(block, bytes, flags), 1);
}

WRAP(cudaError_t, cudaHostRegister, (void *memory, size_t bytes, unsigned flags)) {
    return refuses(RESOURCE_REGISTRATION) ? cudaErrorMemoryAllocation
                                          : __real_cudaHostRegister(memory, bytes, flags);
}

WRAP(cudaError_t, cudaFree, (void *block)) {
    return tallied(__real_cudaFree(block), -(block != NULL));
}

WRAP(cudaError_t, cudaFreeHost, (void *block)) {
    return tallied(__real_cudaFreeHost(block), -(block != NULL));
}
#endif
