/* Checking options, and their defaults. */
#include "api/api.h"
#include "base/host.h"

enum {
    CORES_LEFT_FREE = 2,
    DEFAULT_MAX_ENGINE_THREADS = 16,
    MAX_THREADS = 1024,
    MAX_QUEUES = 128,
    DEFAULT_DEPTH = 256,
    MAX_DEPTH = 4096,
    DEFAULT_TIMEOUT_MS = 30000
};

static int check_max(const char *name, uint32_t value, uint32_t maximum) {
    return value <= maximum
               ? 0
               : hr_set_error(-EINVAL, "%s is %u, but at most %u", name, value, maximum);
}

static int check(const hr_options *options) {
    uint32_t depth = options->queue_depth;
    if (options->device < HR_DEVICE_AUTO)
        return hr_set_error(-EINVAL, "device %d is neither a GPU's number nor the CPU",
                            options->device);
    if (depth == 1 || depth > MAX_DEPTH || depth & (depth - 1))
        return hr_set_error(-EINVAL, "queue_depth is %u, not a power of two from 2 to %d", depth,
                            MAX_DEPTH);
    if (check_max("queue_count", options->queue_count, MAX_QUEUES) ||
        check_max("engine_threads", options->engine_threads, MAX_THREADS) ||
        check_max("cpu_threads", options->cpu_threads, MAX_THREADS) ||
        check_max("policy", options->policy, HR_POLICY_S3FIFO) ||
        check_max("io_uring", options->io_uring, HR_OFF) ||
        check_max("service", options->service, HR_OFF))
        return -EINVAL;
    return 0;
}

static uint32_t default_engine_threads(void) {
    uint32_t cores = hr_core_count();
    return cores > CORES_LEFT_FREE
               ? (uint32_t)hr_smaller(cores - CORES_LEFT_FREE, DEFAULT_MAX_ENGINE_THREADS)
               : 1;
}

/* The defaults that depend on the device are filled in where they are used. */
int hr_options_resolve(const hr_options *given, hr_options *options) {
    *options = (hr_options)HR_OPTIONS_INIT;
    int status = hr_options_copy(options, sizeof *options, given, "hr_options");
    if (status || (status = check(options)))
        return status;
    if (!options->engine_threads)
        options->engine_threads = default_engine_threads();
    if (!options->pinned_bytes)
        options->pinned_bytes = hr_memory_bytes() / 2;
    if (!options->queue_depth)
        options->queue_depth = DEFAULT_DEPTH;
    if (!options->timeout_ms)
        options->timeout_ms = DEFAULT_TIMEOUT_MS;
    return 0;
}
