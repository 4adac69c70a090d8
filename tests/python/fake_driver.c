/* Stands in for libcuda.so.1 in test_graphs.py. A stream's handle is also that of the graph that it
 * is capturing, and each thread has a capture mode. */
#include <stddef.h>
#include <stdint.h>

enum {
    MAX_OBJECTS = 64,
    INVALID_VALUE = 1,
    CAPTURE_IS_ACTIVE = 1
};

typedef struct object {
    void *argument;
    void (*destroy)(void *);
    void *graph;
} object;

static object objects[MAX_OBJECTS];
static size_t object_count;
static _Thread_local int capture_mode;

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

int cuStreamGetCaptureInfo_v2(void *stream, int *status, uint64_t *id, void **graph, void *nodes,
                              size_t *node_count) {
    *status = CAPTURE_IS_ACTIVE;
    *graph = stream;
    return id || nodes || node_count ? INVALID_VALUE : 0;
}

int cuUserObjectCreate(object **made, void *argument, void (*destroy)(void *), unsigned count,
                       unsigned flags) {
    if (count != 1 || flags != 1 || object_count == MAX_OBJECTS)
        return INVALID_VALUE;
    *made = &objects[object_count++];
    **made = (object){argument, destroy, NULL};
    return 0;
}

int cuUserObjectRelease(object *released, unsigned count) {
    released->graph = NULL;
    released->destroy(released->argument);
    return count == 1 ? 0 : INVALID_VALUE;
}

int cuGraphRetainUserObject(void *graph, object *retained, unsigned count, unsigned flags) {
    retained->graph = graph;
    return count == 1 && flags == 1 ? 0 : INVALID_VALUE;
}

void destroy_graph(void *graph) {
    for (size_t i = 0; i < object_count; ++i)
        if (objects[i].graph == graph)
            cuUserObjectRelease(&objects[i], 1);
}

int current_mode(void) {
    return capture_mode;
}
