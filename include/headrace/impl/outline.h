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

HR_TAKE_ADDRESS(hr_await)
HR_TAKE_ADDRESS(hr_bitmap_take)
HR_TAKE_ADDRESS(hr_blocks_unlock)
HR_TAKE_ADDRESS(hr_cache_fill)
HR_TAKE_ADDRESS(hr_cache_obtain)
HR_TAKE_ADDRESS(hr_cache_request)
HR_TAKE_ADDRESS(hr_cache_settle)
HR_TAKE_ADDRESS(hr_cache_stall)
HR_TAKE_ADDRESS(hr_copy_in_place)
HR_TAKE_ADDRESS(hr_copy_lanes)
HR_TAKE_ADDRESS(hr_copy_out)
HR_TAKE_ADDRESS(hr_copy_step)
HR_TAKE_ADDRESS(hr_drive_amend)
HR_TAKE_ADDRESS(hr_drive_ring)
HR_TAKE_ADDRESS(hr_flush_lines)
HR_TAKE_ADDRESS(hr_flush_store)
HR_TAKE_ADDRESS(hr_group_await)
HR_TAKE_ADDRESS(hr_job_defer)
HR_TAKE_ADDRESS(hr_job_need_request)
HR_TAKE_ADDRESS(hr_job_run)
HR_TAKE_ADDRESS(hr_job_step_cached)
HR_TAKE_ADDRESS(hr_job_step_uncached)
HR_TAKE_ADDRESS(hr_land)
HR_TAKE_ADDRESS(hr_land_line)
HR_TAKE_ADDRESS(hr_land_pieces)
HR_TAKE_ADDRESS(hr_line_attach)
HR_TAKE_ADDRESS(hr_policy_touch)
HR_TAKE_ADDRESS(hr_pump)
HR_TAKE_ADDRESS(hr_queue_send)
HR_TAKE_ADDRESS(hr_reap_drive)
HR_TAKE_ADDRESS(hr_reap_engine)
HR_TAKE_ADDRESS(hr_report)
HR_TAKE_ADDRESS(hr_request_end_part)
HR_TAKE_ADDRESS(hr_start)
HR_TAKE_ADDRESS(hr_steps_begin)
HR_TAKE_ADDRESS(hr_steps_continue)
HR_TAKE_ADDRESS(hr_submit_commands)
HR_TAKE_ADDRESS(hr_sweep)
HR_TAKE_ADDRESS(hr_table_claim)
HR_TAKE_ADDRESS(hr_tier_keep)
HR_TAKE_ADDRESS(hr_write_back)
HR_TAKE_ADDRESS(hr_write_out)

#endif
