/* Starting kernels that use the cache. */
#include <unistd.h>

#include "cache/context.h"

int hr_context_usable(const hr_context *context, const char *call) {
    if (!context)
        return hr_set_error(-EINVAL, "%s: the context or store is NULL", call);
    if (context->process != getpid())
        return hr_set_error(-ECHILD,
                            "%s: a context does not survive fork(); create one in the child", call);
    return 0;
}

int hr_launch_locked(hr_context *context, const hr_kernel *kernel, hr_grid grid,
                     const void *arguments) {
    if (context->initiator.engine) /* The library's own kernels are loaded before there is one. */
        hr_engine_wake(context->initiator.engine);
    return context->device.operations->launch(&context->device, kernel, grid, arguments);
}

int hr_launch(hr_context *context, const hr_kernel *kernel, hr_grid grid, const void *arguments) {
    int status = hr_context_usable(context, __func__);
    if (status)
        return status;
    if (!kernel || !arguments || !grid.blocks || !grid.block_threads)
        return hr_set_error(-EINVAL, "hr_launch: %s",
                            kernel && arguments ? "the grid is empty" : "an argument is NULL");
    pthread_rwlock_rdlock(&context->layout);
    status = hr_launch_locked(context, kernel, grid, arguments);
    pthread_rwlock_unlock(&context->layout);
    return status;
}
