/* The device's side of steps.h. */
#ifndef TESTS_CACHE_WRITES_PERFORM_H
#define TESTS_CACHE_WRITES_PERFORM_H

#include "cache/writes/steps.h"
#include "headrace/kernel.h"

#define PATIENCE 20000000000ULL /* nanoseconds, after which a broken test ends with -ETIME */

enum {
    FLAG_PAUSE = 20000
};

HR_INLINE int await_flag(const uint32_t *flag) {
    for (uint64_t start = hr_clock(); !hr_host_load32(flag, HR_ACQUIRE); hr_pause(FLAG_PAUSE))
        if (hr_clock() - start > PATIENCE)
            return -ETIME;
    return 0;
}

HR_INLINE int pause_at(gate *place) {
    hr_host_store32(&place->reached, 1, HR_RELEASE);
    return await_flag(&place->open);
}

HR_INLINE int perform_in_span(const step *now) {
    hr_range range = now->range;
    hr_span span = now->call == CALL_READ_SPAN
                       ? hr_span_of(now->view, range.offset, range.bytes)
                       : hr_span_writable(now->view, range.offset, range.bytes);
    int status = 0;
    HR_EACH_SPAN (span) {
        char *buffer = (char *)range.buffer + (span.offset - range.offset);
        if (now->call == CALL_READ_SPAN)
            hr_copy_buffer(buffer, span.data, span.bytes);
        else if (now->call == CALL_WRITE_SPAN)
            hr_copy_buffer(span.data, buffer, span.bytes);
        else
            status = now->call == CALL_FLUSH_IN_SPAN ? hr_flush(now->view) : pause_at(now->gate);
    }
    return status ? status : span.status;
}

HR_INLINE int store_bytes(hr_view view, hr_range range) {
    int status = 0;
    for (uint64_t i = 0; !status && i < range.bytes; ++i)
        status = hr_store_u8(view, range.offset + i, ((const uint8_t *)range.buffer)[i]);
    return status;
}

HR_INLINE int wait_for_other(const step *now) {
    int status = await_flag(&now->other->done);
    if (status)
        return status;
    hr_ticket ticket = now->other->ticket;
    do
        status =
            now->call == CALL_WAIT_FOR ? hr_wait(now->view, ticket) : hr_test(now->view, ticket);
    while (now->call == CALL_POLL_FOR && status == -EINPROGRESS);
    hr_copy_buffer(now->range.buffer, now->other->range.buffer, status ? 0 : now->range.bytes);
    return status;
}

HR_INLINE int poll_group(step *now) {
    int status = hr_group_poll(now->group, &now->completion);
    while (status == -EINPROGRESS && now->call == CALL_GROUP_KEEP_POLLING)
        status = hr_group_poll(now->group, &now->completion);
    return status;
}

HR_INLINE hr_ticket start_request(const step *now) {
    hr_range range = now->range;
    switch (now->call) {
    case CALL_WRITE_ASYNC:
        return hr_write_async(now->view, range.offset, range.bytes, range.buffer);
    case CALL_WRITE_THROUGH:
        return hr_write_through(now->view, range.offset, range.bytes, range.buffer);
    case CALL_READ_ASYNC:
        return hr_read_async(now->view, range.offset, range.bytes, range.buffer);
    case CALL_READ_UNCACHED:
        return hr_read_uncached(now->view, range.offset, range.bytes, range.buffer);
    case CALL_TEAM_SUBMIT:
        return hr_team_submit(now->view, now->operation, range, now->rank, now->count);
    default:
        return hr_submit(now->view, now->operation, now->ranges ? now->ranges : &range,
                         now->ranges ? now->count : 1, now->group, now->tag);
    }
}

HR_INLINE int perform(step *now) {
    hr_range range = now->range;
    switch (now->call) {
    case CALL_WRITE:
        return hr_write(now->view, range.offset, range.bytes, range.buffer);
    case CALL_WRITE_ELEMENTS:
        return store_bytes(now->view, range);
    case CALL_READ:
        return hr_read(now->view, range.offset, range.bytes, range.buffer);
    case CALL_PREFETCH:
        hr_prefetch(now->view, range.offset, range.bytes);
        return 0;
    case CALL_WRITE_SPAN:
    case CALL_READ_SPAN:
    case CALL_FLUSH_IN_SPAN:
    case CALL_PAUSE_IN_SPAN:
        return perform_in_span(now);
    case CALL_FLUSH:
        return hr_flush(now->view);
    case CALL_PAUSE:
        return pause_at(now->gate);
    case CALL_WAIT_FOR:
    case CALL_POLL_FOR:
        return wait_for_other(now);
    case CALL_COPY:
        return hr_copy(now->view, range.offset, now->other->view, now->other->range.offset,
                       range.bytes);
    case CALL_COPY_BUFFER:
        hr_copy_buffer(range.buffer, now->other->range.buffer, range.bytes);
        return 0;
    case CALL_GROUP_POLL:
    case CALL_GROUP_KEEP_POLLING:
        return poll_group(now);
    case CALL_GROUP_WAIT_ANY:
        return hr_group_wait_any(now->group, &now->completion);
    case CALL_GROUP_WAIT_ALL:
        return hr_group_wait_all(now->group);
    default:
        now->ticket = start_request(now);
        return now->leaves ? 0 : hr_wait(now->view, now->ticket);
    }
}

HR_INLINE void perform_all(step_arguments arguments, hr_thread thread) {
    for (uint64_t first = thread.index * arguments.length; first < arguments.count;
         first += thread.count * arguments.length) {
        for (uint64_t i = first; i < first + arguments.length && i < arguments.count; ++i) {
            arguments.steps[i].status = perform(&arguments.steps[i]);
            hr_host_store32(&arguments.steps[i].done, 1, HR_RELEASE);
        }
    }
}

#endif
