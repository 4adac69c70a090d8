/* Kernels whose threads all run at once, and can wait for each other. */
#ifndef HEADRACE_ROWS_GRID_H
#define HEADRACE_ROWS_GRID_H

#include "rows/tile.h"

enum {
    GRID_PAUSE = 1000
};

#ifdef __CUDACC__

#include <cooperative_groups.h>

#define GRID_KERNEL(name, type, threads, blocks)                                                   \
    HR_KERNEL_WITH(name, type, __launch_bounds__(threads, blocks), cudaLaunchCooperativeKernel)

HR_INLINE void grid_barrier(hr_workspace_header *, hr_thread) {
    cooperative_groups::this_grid().sync();
}

#else

#define GRID_KERNEL(name, type, threads, blocks) HR_KERNEL(name, type)

/* The host launches one such kernel at a time, so the counts are this one's. */
HR_INLINE void grid_barrier(hr_workspace_header *header, hr_thread thread) {
    hr_block_barrier();
    if (hr_block_rank() == 0) {
        uint32_t passed = hr_atomic_load32(&header->passed, HR_RELAXED);
        /* The last to arrive acquires what the others did, and releases it to them all. */
        if (hr_atomic_add32(&header->arrived, 1, HR_ACQ_REL) + 1 ==
            thread.count / hr_block_size()) {
            hr_atomic_store32(&header->arrived, 0, HR_RELAXED);
            hr_atomic_store32(&header->passed, passed + 1, HR_RELEASE);
        }
        while (hr_atomic_load32(&header->passed, HR_ACQUIRE) == passed)
            hr_pause(GRID_PAUSE);
    }
    hr_block_barrier();
}

#endif

/* Waits for the workspace. All the threads of the kernel that has it are running. */
HR_INLINE void workspace_enter(hr_workspace_header *header, hr_thread thread) {
    /* Pairs with workspace_leave(), and so orders the two kernels' changes to a row. */
    while (!thread.index && hr_atomic_swap32(&header->locked, 1, HR_ACQUIRE))
        hr_pause(GRID_PAUSE);
    grid_barrier(header, thread);
}

/* Call it after a barrier. */
HR_INLINE void workspace_leave(hr_workspace_header *header, hr_thread thread) {
    if (!thread.index)
        hr_atomic_store32(&header->locked, 0, HR_RELEASE);
}

#endif
