#include "cache/service.h"

#include <stdlib.h>

#include "base/exit_gate.h"
#include "base/workers.h"
#include "cache/kernels.h"

enum {
    /* About 4,000 threads saturate the link. */
    SERVICE_BLOCKS = 4,
    SERVICE_BLOCK_THREADS = 1024,
    POLL_TIME = 200 * HR_MICROSECOND
};

struct hr_service {
    hr_device *device;
    hr_service_arguments arguments;
    uint32_t *dismissed;
    hr_workers thread; /* Its lock guards the rest. */
    uint32_t pauses;
    bool requested;
    bool running;
};

/* Polls for the kernel's end, since CUDA's own wait would spin on a core. */
static void run_kernel(hr_service *service) {
    hr_device *device = service->device;
    hr_grid grid = {SERVICE_BLOCKS, SERVICE_BLOCK_THREADS, device->service_stream};
    if (device->number == HR_DEVICE_CPU)
        grid = (hr_grid){1, 1, NULL};
    bool launched = false;
    for (bool running = true; running && hr_exit_gate_enter();) {
        if (!launched)
            running =
                !device->operations->launch(device, &hr_service_kernel, grid, &service->arguments);
        launched = true;
        running = running && device->operations->stream_is_busy(device, grid.stream);
        hr_exit_gate_leave();
        if (running)
            hr_sleep(POLL_TIME);
    }
}

static void *run_service(void *argument) {
    hr_service *service = argument;
    if (service->device->operations->adopt_thread)
        service->device->operations->adopt_thread(service->device);
    pthread_mutex_lock(&service->thread.lock);
    while (!service->thread.stopping) {
        if (!service->requested || service->pauses) {
            hr_workers_sleep(&service->thread, HR_NO_DEADLINE);
            continue;
        }
        service->running = true;
        pthread_mutex_unlock(&service->thread.lock);
        run_kernel(service);
        pthread_mutex_lock(&service->thread.lock);
        service->running = service->requested = false;
        pthread_cond_broadcast(&service->thread.wake);
    }
    pthread_mutex_unlock(&service->thread.lock);
    return NULL;
}

static void free_service(hr_service *service) {
    hr_workers_destroy(&service->thread);
    free(service);
}

int hr_service_create(hr_device *device, hr_state *state, uint32_t *dismissed,
                      hr_service **service) {
    hr_service_arguments nothing = {NULL, NULL};
    int status = device->operations->launch(device, &hr_service_kernel,
                                            (hr_grid){1, 1, device->service_stream}, &nothing);
    if (status || (status = device->operations->wait_stream(device, device->service_stream)))
        return status;
    hr_exit_gate_arm(HR_EXIT_CUDA);
    hr_service *made = calloc(1, sizeof *made);
    if (!made)
        return hr_set_error(-ENOMEM, "out of memory for the service");
    made->device = device;
    made->arguments = (hr_service_arguments){state, dismissed};
    made->dismissed = dismissed;
    hr_workers_init(&made->thread);
    status = hr_workers_start(&made->thread, "hr-service", run_service, made);
    if (status)
        free_service(made);
    else
        *service = made;
    return status;
}

void hr_service_destroy(hr_service *service) {
    if (!service)
        return;
    hr_service_pause(service);
    hr_workers_stop(&service->thread, HR_NO_DEADLINE);
    free_service(service);
}

void hr_service_request(void *service) {
    hr_service *self = service;
    pthread_mutex_lock(&self->thread.lock);
    if (!self->requested)
        pthread_cond_broadcast(&self->thread.wake);
    self->requested = true;
    pthread_mutex_unlock(&self->thread.lock);
}

void hr_service_pause(hr_service *service) {
    if (!service)
        return;
    pthread_mutex_lock(&service->thread.lock);
    hr_host_store32(service->dismissed, ++service->pauses, HR_RELAXED);
    while (service->running)
        pthread_cond_wait(&service->thread.wake, &service->thread.lock);
    pthread_mutex_unlock(&service->thread.lock);
}

void hr_service_resume(hr_service *service) {
    if (!service)
        return;
    pthread_mutex_lock(&service->thread.lock);
    hr_host_store32(service->dismissed, --service->pauses, HR_RELAXED);
    pthread_cond_broadcast(&service->thread.wake);
    pthread_mutex_unlock(&service->thread.lock);
}
