/* Spans, and the element calls that are built on them. */
#ifndef HEADRACE_IMPL_SPAN_H
#define HEADRACE_IMPL_SPAN_H

#include "cache.h"

enum {
    HR_SPAN_WRITABLE = 1 << 0,
    HR_SPAN_DUE = 1 << 1 /* The body has yet to finish with the piece that is held. */
};

HR_INLINE hr_span hr_span_with(hr_view view, uint64_t offset, uint64_t bytes, uint32_t flags) {
    hr_span span = {NULL, offset, 0, -EINVAL, view.store, offset + bytes, HR_NONE, flags};
    if (view.store)
        span.status = hr_check_range(view.store, offset, bytes, flags & HR_SPAN_WRITABLE);
    return span;
}

HR_INLINE hr_span hr_span_of(hr_view view, uint64_t offset, uint64_t bytes) {
    return hr_span_with(view, offset, bytes, 0);
}

HR_INLINE hr_span hr_span_writable(hr_view view, uint64_t offset, uint64_t bytes) {
    return hr_span_with(view, offset, bytes, HR_SPAN_WRITABLE);
}

HR_INLINE void hr_span_release(uint32_t lanes, hr_span *span) {
    HR_IF_DEBUG(
        hr_debug_end(hr_debug_thread(), HR_DEBUG_PIN, hr_debug_line(span->store, span->line)));
    hr_cache_release(lanes, span->store, (int)span->line, span->flags & HR_SPAN_WRITABLE);
    span->line = HR_NONE;
}

/* Releases the last piece and asks for the next. Gives true while the loop must go on, which for a
 * lane that was not served means going round again without running the body. */
HR_INLINE bool hr_span_advance(hr_span *span) {
    if (!span->store)
        return false;
    uint32_t lanes = hr_lanes();
    if (hr_any(lanes, span->line != HR_NONE))
        hr_span_release(lanes, span);
    span->offset += span->bytes;
    span->bytes = 0;
    /* A piece that is still due was left by `break`. */
    bool wanted = !(span->flags & HR_SPAN_DUE) && !span->status && span->offset < span->end;
    span->flags &= ~(uint32_t)HR_SPAN_DUE;
    if (!hr_any(lanes, wanted))
        return false;

    hr_store_state *store = span->store;
    hr_place place = hr_place_of(store, span->offset);
    int line = hr_cache_pin(lanes, store, wanted ? place.key : HR_NO_KEY, true, NULL);
    if (line >= 0) {
        span->line = (uint32_t)line;
        span->flags |= HR_SPAN_DUE;
        HR_IF_DEBUG(hr_debug_begin(HR_DEBUG_PIN, &store->cache.lines[line], store, span->offset));
        span->data = hr_line_data(store, &store->cache, span->line) + place.skip;
        span->bytes =
            (uint32_t)hr_smaller(span->end - span->offset, store->line_bytes - place.skip);
    } else if (line != -EAGAIN) {
        span->status =
            hr_report(store, line, HR_CAUSE_READ, span->offset, span->end - span->offset);
    }
    return wanted && !span->status;
}

HR_INLINE bool hr_span_enter(const hr_span *span) {
    return span->flags & HR_SPAN_DUE;
}

HR_INLINE void hr_span_leave(hr_span *span) {
    span->flags &= ~(uint32_t)HR_SPAN_DUE;
}

/* Runs when the loop is left in any way. Only `return` and `goto` leave a line to release. */
HR_INLINE void hr_span_abandon(hr_span *span) {
    if (span->line != HR_NONE)
        hr_span_release(1U << hr_lane(), span);
}

HR_DEFINE_GUARD(hr_span_abandon, hr_span)
#define HR_SPAN_GUARD(span) HR_GUARD(hr_span_abandon, hr_span, &(span))

/* An index whose offset would wrap becomes an offset that is out of range. */
HR_INLINE hr_span hr_element_span(hr_view view, uint64_t index, uint32_t size, uint32_t flags) {
    hr_span span = hr_span_with(view, index > ~0ULL / size ? ~0ULL : index * size, size, flags);
    if (!span.status && view.store->line_bytes % size)
        span.status = hr_report(view.store, -EINVAL, HR_CAUSE_ELEMENT, span.offset, size);
    return span;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type */
#define HR_DEFINE_ELEMENT(suffix, type)                                                            \
    HR_INLINE int hr_load_##suffix(hr_view view, uint64_t index, type *value) {                    \
        hr_span span = hr_element_span(view, index, sizeof(type), 0);                              \
        *value = 0;                                                                                \
        HR_EACH_SPAN (span) {                                                                      \
            *value = *(const type *)span.data;                                                     \
        }                                                                                          \
        return span.status;                                                                        \
    }                                                                                              \
    HR_INLINE int hr_store_##suffix(hr_view view, uint64_t index, type value) {                    \
        hr_span span = hr_element_span(view, index, sizeof(type), HR_SPAN_WRITABLE);               \
        HR_EACH_SPAN (span) {                                                                      \
            *(type *)span.data = value;                                                            \
        }                                                                                          \
        return span.status;                                                                        \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

HR_ELEMENT_TYPES(HR_DEFINE_ELEMENT)

#endif
