/* Moving bytes. Each lane brings at most one copy, and the lanes do them together. */
#ifndef HEADRACE_IMPL_COPY_H
#define HEADRACE_IMPL_COPY_H

#include "state.h"

#if HR_WARP_SIZE == 1

#include <string.h>

HR_INLINE void hr_copy_lanes(uint32_t lanes, void *to, const void *from, uint32_t bytes) {
    (void)lanes;
    if (bytes)
        memcpy(to, from, bytes);
}

#else

typedef struct HR_ALIGNED(16) hr_vector {
    uint32_t words[4];
} hr_vector;

enum {
    HR_COPY_LOADS = 4, /* in flight for each lane: a load from host memory takes over 1 us */
    HR_COPY_LANE_BYTES = HR_COPY_LOADS * sizeof(hr_vector),
    HR_COPY_SMALLEST_TEAM = 8 /* which covers a whole 128 B memory line at a time */
};

/* Lane `rank` of `size` copies its share of `bytes`, a multiple of the type's size. */
#define HR_DEFINE_COPY(name, type)                                                                 \
    HR_INLINE void name(char *to, const char *from, uint32_t bytes, uint32_t rank,                 \
                        uint32_t size) {                                                           \
        uint32_t step = size * (uint32_t)sizeof(type);                                             \
        uint32_t at = rank * (uint32_t)sizeof(type);                                               \
        HR_ROLLED for (; at + 3 * step < bytes; at += 4 * step) {                                  \
            type first = *(const type *)(from + at);                                               \
            type second = *(const type *)(from + (at + step));                                     \
            type third = *(const type *)(from + (at + 2 * step));                                  \
            type fourth = *(const type *)(from + (at + 3 * step));                                 \
            *(type *)(to + at) = first;                                                            \
            *(type *)(to + (at + step)) = second;                                                  \
            *(type *)(to + (at + 2 * step)) = third;                                               \
            *(type *)(to + (at + 3 * step)) = fourth;                                              \
        }                                                                                          \
        HR_ROLLED for (; at < bytes; at += step) * (type *)(to + at) = *(const type *)(from + at); \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses) */
HR_DEFINE_COPY(hr_copy_vectors, hr_vector)
HR_DEFINE_COPY(hr_copy_words, uint32_t)
HR_DEFINE_COPY(hr_copy_bytes, uint8_t)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Moves the widest units that both pointers can be aligned to, and single bytes at the ends. */
HR_INLINE void hr_copy_share(char *to, const char *from, uint32_t bytes, uint32_t rank,
                             uint32_t size) {
    uint32_t apart = (uint32_t)((uintptr_t)to ^ (uintptr_t)from);
    uint32_t unit = apart % sizeof(hr_vector) == 0 ? sizeof(hr_vector) : sizeof(uint32_t);
    while (bytes) {
        uint32_t to_boundary = (0U - (uint32_t)(uintptr_t)to) & (unit - 1);
        uint32_t part = bytes & ~(unit - 1);
        if (apart % sizeof(uint32_t) || to_boundary || !part) {
            part = apart % sizeof(uint32_t) || !part ? bytes : to_boundary;
            hr_copy_bytes(to, from, part, rank, size);
        } else if (unit == sizeof(hr_vector)) {
            hr_copy_vectors(to, from, part, rank, size);
        } else {
            hr_copy_words(to, from, part, rank, size);
        }
        to += part;
        from += part;
        bytes -= part;
    }
}

/* Orders the lanes' earlier accesses before the copies, and the copies before their later ones. */
HR_OUTLINE void hr_copy_lanes(uint32_t lanes, void *to, const void *from, uint32_t bytes) {
    HR_TAKE_ADDRESS(hr_copy_lanes);
    hr_converge(lanes);
    /* No lane can reach another's local memory, and the smallest copies are not worth sharing. */
    bool alone = bytes <= HR_COPY_LANE_BYTES || !hr_is_global(to) || !hr_is_global(from);
    uint32_t shared = hr_ballot(lanes, !alone);
    bool first_round = hr_any(lanes, alone && bytes);
    while (first_round || shared) {
        uint32_t owner = hr_lane();
        uint32_t size = 1;
        uint32_t rank = 0;
        bool idle = !alone;
        if (!first_round) {
            /* Small copies go several at a time, each with a team just wide enough for it. */
            uint32_t leading = hr_shuffle(lanes, bytes, hr_first(shared));
            size = leading <= HR_COPY_SMALLEST_TEAM * HR_COPY_LANE_BYTES ? HR_COPY_SMALLEST_TEAM
                                                                         : HR_WARP_SIZE;
            uint32_t teams = hr_count(lanes) / HR_COPY_SMALLEST_TEAM;
            uint32_t team = hr_rank(lanes) / HR_COPY_SMALLEST_TEAM;
            rank = hr_rank(lanes) % HR_COPY_SMALLEST_TEAM;
            if (size == HR_WARP_SIZE || teams < 2) {
                size = hr_count(lanes);
                rank = hr_rank(lanes);
                teams = 1;
                team = 0;
            }
            uint32_t ours = hr_skip(shared, team);
            idle = team >= teams || !ours;
            owner = idle ? owner : hr_first(ours);
            shared = hr_skip(shared, teams);
        }
        first_round = false;
        char *team_to = (char *)(uintptr_t)hr_shuffle64(lanes, (uintptr_t)to, owner);
        char *team_from = (char *)(uintptr_t)hr_shuffle64(lanes, (uintptr_t)from, owner);
        uint32_t team_bytes = hr_shuffle(lanes, bytes, owner);
        hr_copy_share(team_to, team_from, idle ? 0 : team_bytes, rank, size);
    }
    hr_converge(lanes);
}

#endif

/* A write-back copies a line that other threads may be writing. That race is harmless, since those
 * threads mark the line dirty again afterwards, so it is hidden from ThreadSanitizer. */
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define HR_THREAD_SANITIZER
#endif
#endif

#if defined(__SANITIZE_THREAD__) || defined(HR_THREAD_SANITIZER)
HR_OUTLINE __attribute__((no_sanitize("thread"))) void
hr_snapshot_lanes(uint32_t lanes, char *to, const volatile char *from, uint32_t bytes) {
    (void)lanes;
    for (uint32_t i = 0; i < bytes; ++i)
        to[i] = from[i];
}
#else
#define hr_snapshot_lanes hr_copy_lanes
#endif

#endif
