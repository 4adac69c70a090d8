#include "transfer/simulated_gpu.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "cache/context.h"

enum {
    MAX_REGIONS = 64,
    POLLS = 3
};

typedef struct work {
    void *to;
    const void *from;
    size_t bytes;
    uint32_t polls_left;
    bool behind_caller;
} work;

static const hr_device_operations *cpu;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct region {
    const char *start;
    size_t bytes;
    hr_location location;
} regions[MAX_REGIONS];
static atomic_bool callers_stream;
static atomic_uint copies_until_failure;

static void replace_region(const void *old, struct region fresh) {
    pthread_mutex_lock(&lock);
    for (struct region *region = regions; region < regions + MAX_REGIONS; ++region) {
        if (region->start == old) {
            *region = fresh;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

static int allocate(hr_device *device, hr_memory kind, size_t bytes, void **memory) {
    int status = cpu->allocate(device, kind, bytes, memory);
    hr_location location = kind == HR_MEMORY_DEVICE ? HR_IN_GPU : HR_IN_PINNED;
    if (!status)
        replace_region(NULL, (struct region){*memory, bytes, location});
    return status;
}

static int pin(hr_device *device, void *memory, size_t bytes) {
    (void)device;
    replace_region(NULL, (struct region){memory, bytes, HR_IN_PINNED});
    return 0;
}

static void unpin(hr_device *device, void *memory, size_t bytes) {
    (void)device, (void)bytes;
    replace_region(memory, (struct region){0});
}

static void release(hr_device *device, void *memory) {
    unpin(device, memory, 0);
    cpu->release(device, memory);
}

static int locate(hr_device *device, const void *memory, size_t bytes, hr_location *location) {
    (void)device, (void)bytes;
    *location = HR_IN_PAGEABLE;
    pthread_mutex_lock(&lock);
    for (const struct region *region = regions; region < regions + MAX_REGIONS; ++region)
        if ((uintptr_t)memory - (uintptr_t)region->start < region->bytes)
            *location = region->location;
    pthread_mutex_unlock(&lock);
    return 0;
}

/* A stream is the copy that it has been given since it was last marked. */
static int create_stream(hr_device *device, void **stream) {
    (void)device;
    return (*stream = calloc(1, sizeof(work))) ? 0 : -ENOMEM;
}

static void destroy(hr_device *device, void *object) {
    (void)device;
    free(object);
}

static int start_copy(hr_device *device, void *to, const void *from, size_t bytes, void *stream) {
    (void)device;
    if (atomic_load(&copies_until_failure) && atomic_fetch_sub(&copies_until_failure, 1) == 1)
        return hr_set_error(-EIO, "the simulated copy failed");
    *(work *)stream = (work){.to = to, .from = from, .bytes = bytes};
    return 0;
}

static int mark(hr_device *device, void *stream, void **event) {
    if (!*event && create_stream(device, event))
        return -ENOMEM;
    work *marked = *event;
    *marked = (work){.behind_caller = stream == &callers_stream};
    if (stream && !marked->behind_caller) {
        *marked = *(work *)stream;
        *(work *)stream = (work){0};
    }
    marked->polls_left = POLLS;
    return 0;
}

static int reached(hr_device *device, void *event) {
    (void)device;
    work *marked = event;
    if ((marked->behind_caller && atomic_load(&callers_stream)) || --marked->polls_left)
        return -EINPROGRESS;
    if (marked->bytes)
        memcpy(marked->to, marked->from, marked->bytes);
    return 0;
}

static void visit(hr_device *device, void (*call)(void *argument), void *argument) {
    (void)device;
    call(argument);
}

void simulate_gpu(hr_context *context) {
    static hr_device_operations operations;
    if (!cpu) {
        cpu = context->device.operations;
        operations = *cpu;
        operations.allocate = allocate;
        operations.release = release;
        operations.locate = locate;
        operations.pin = pin;
        operations.unpin = unpin;
        operations.create_stream = create_stream;
        operations.destroy_stream = operations.destroy_event = destroy;
        operations.start_copy = start_copy;
        operations.mark = mark;
        operations.reached = reached;
        operations.visit = visit;
    }
    context->device.operations = &operations;
    context->device.has_own_memory = true;
}

void *simulated_stream(bool held) {
    atomic_store(&callers_stream, held);
    return &callers_stream;
}

void simulated_gpu_fail_copy(uint32_t count) {
    atomic_store(&copies_until_failure, count + 1);
}
