/* Keeps the slow paths from costing kernels their registers.
 *
 * ptxas gives a function that is only ever called directly registers above those of its callers, so
 * a chain of slow-path calls adds up to over 150. A function whose address is taken follows the
 * calling convention instead, and saves what it needs on the stack. Then a kernel needs only as
 * many registers as the largest one function. List every HR_OUTLINE function here. */
#ifndef HEADRACE_IMPL_OUTLINE_H
#define HEADRACE_IMPL_OUTLINE_H

#include "flush.h"
#include "team.h"

#ifdef __CUDACC__
static __device__ __attribute__((used)) void *volatile hr_outlined[] = {
    (void *)hr_await,
    (void *)hr_bitmap_take,
    (void *)hr_cache_fill,
    (void *)hr_cache_obtain,
    (void *)hr_cache_request,
    (void *)hr_cache_settle,
    (void *)hr_cache_stall,
    (void *)hr_copy_in_place,
    (void *)hr_copy_lanes,
    (void *)hr_copy_out,
    (void *)hr_copy_step,
    (void *)hr_flush_lines,
    (void *)hr_flush_store,
    (void *)hr_group_await,
    (void *)hr_job_defer,
    (void *)hr_job_need_request,
    (void *)hr_job_run,
    (void *)hr_job_step_cached,
    (void *)hr_job_step_uncached,
    (void *)hr_land,
    (void *)hr_land_line,
    (void *)hr_land_pieces,
    (void *)hr_line_attach,
    (void *)hr_policy_touch,
    (void *)hr_pump,
    (void *)hr_queue_send,
    (void *)hr_reap_queue,
    (void *)hr_report,
    (void *)hr_request_end_part,
    (void *)hr_start,
    (void *)hr_submit_commands,
    (void *)hr_sweep,
    (void *)hr_table_claim,
    (void *)hr_tier_keep,
    (void *)hr_write_back,
    (void *)hr_write_out,
};
#endif

#endif
