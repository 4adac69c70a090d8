/* The choice between io_uring and the worker pool. */
#include "io/system.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "headrace/headrace.h"
#include "io/ring.h"

int hr_io_system_create(uint32_t io_uring, hr_io_system **system) {
    int error = 0;
    const char *obstacle = io_uring == HR_OFF ? NULL : hr_ring_probe(&error);
    const char *colon = error ? ": " : "";
    const char *cause = error ? strerror(error) : "";
    if (obstacle && io_uring == HR_ON)
        return hr_set_error(error ? -error : -ENOSYS, "the options require io_uring (%s%s%s)",
                            obstacle, colon, cause);
    hr_io_system *made = calloc(1, sizeof *made);
    if (!made)
        return hr_set_error(-ENOMEM, "no memory for the I/O system");
    made->use_rings = !obstacle;
    atomic_init(&made->switched_off, io_uring == HR_OFF);
    made->need_rings = io_uring == HR_ON;
    if (obstacle)
        snprintf(made->name_without_rings, sizeof made->name_without_rings,
                 "a thread pool (%s%s%s)", obstacle, colon, cause);
    hr_workers_init(&made->workers.threads);
    *system = made;
    return 0;
}

bool hr_io_system_destroy(hr_io_system *system, uint32_t wait_ms) {
    if (system && !hr_workers_stop(&system->workers.threads, hr_deadline_ms(wait_ms)))
        return false;
    free(system);
    return true;
}

void hr_io_system_switch_off(hr_io_system *system) {
    atomic_store_explicit(&system->switched_off, true, memory_order_relaxed);
}

bool hr_io_system_is_off(const hr_io_system *system) {
    return atomic_load_explicit(&system->switched_off, memory_order_relaxed);
}

const char *hr_io_system_name(const hr_io_system *system) {
    if (hr_io_system_is_off(system))
        return "a thread pool (io_uring is switched off)";
    if (!system->use_rings)
        return system->name_without_rings;
    return atomic_load_explicit(&system->ring_failed, memory_order_relaxed)
               ? "io_uring and a thread pool (the kernel refused some rings, or some of their work)"
               : "io_uring";
}
