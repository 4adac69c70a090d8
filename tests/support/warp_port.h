/* The lane operations of impl/port/port.h on a simulated warp, for -DHR_LANES_HEADER. */
#ifndef TESTS_SUPPORT_WARP_PORT_H
#define TESTS_SUPPORT_WARP_PORT_H

#include "support/warp.h"

#define HR_WARP_SIZE 32

#define LANES_TEXT(line) #line
#define LANES_PLACE_AT(line) __FILE__ ":" LANES_TEXT(line)
#define LANES_PLACE LANES_PLACE_AT(__LINE__)

#define hr_lane warp_lane
#define hr_block_size warp_size
#define hr_lanes() warp_gather(LANES_PLACE)
#define hr_ballot(lanes, condition) warp_ballot(LANES_PLACE, lanes, condition)
#define hr_shuffle(lanes, value, from) warp_shuffle(LANES_PLACE, lanes, value, from)
#define hr_match(lanes, value) warp_match(LANES_PLACE, lanes, value)
#define hr_converge(lanes) warp_converge(LANES_PLACE, lanes)
#define hr_pause(nanoseconds) ((void)(nanoseconds), warp_pause())
#define hr_is_global(pointer) (!warp_is_local(pointer))

/* A block is one warp. */
HR_INLINE int hr_block_lowest(int status) {
    uint32_t lanes = (uint32_t)((1ULL << warp_size()) - 1);
    int lowest = 0;
    for (uint32_t failed = hr_ballot(lanes, status); failed; failed &= failed - 1) {
        int theirs = (int)hr_shuffle(lanes, (uint32_t)status, hr_first(failed));
        lowest = theirs < lowest ? theirs : lowest;
    }
    hr_converge(lanes);
    return lowest;
}

/* A GPU may switch lanes anywhere. Here it can happen before any atomic. */
#define hr_atomic_load32(...) (warp_preempt(), hr_atomic_load32(__VA_ARGS__))
#define hr_atomic_load64(...) (warp_preempt(), hr_atomic_load64(__VA_ARGS__))
#define hr_atomic_store32(...) (warp_preempt(), hr_atomic_store32(__VA_ARGS__))
#define hr_atomic_store64(...) (warp_preempt(), hr_atomic_store64(__VA_ARGS__))
#define hr_atomic_bump32(...) (warp_preempt(), hr_atomic_bump32(__VA_ARGS__))
#define hr_atomic_bump64(...) (warp_preempt(), hr_atomic_bump64(__VA_ARGS__))
#define hr_atomic_add32(...) (warp_preempt(), hr_atomic_add32(__VA_ARGS__))
#define hr_atomic_add64(...) (warp_preempt(), hr_atomic_add64(__VA_ARGS__))
#define hr_atomic_and32(...) (warp_preempt(), hr_atomic_and32(__VA_ARGS__))
#define hr_atomic_and64(...) (warp_preempt(), hr_atomic_and64(__VA_ARGS__))
#define hr_atomic_or32(...) (warp_preempt(), hr_atomic_or32(__VA_ARGS__))
#define hr_atomic_or64(...) (warp_preempt(), hr_atomic_or64(__VA_ARGS__))
#define hr_atomic_swap32(...) (warp_preempt(), hr_atomic_swap32(__VA_ARGS__))
#define hr_atomic_swap64(...) (warp_preempt(), hr_atomic_swap64(__VA_ARGS__))
#define hr_atomic_cas32(...) (warp_preempt(), hr_atomic_cas32(__VA_ARGS__))
#define hr_atomic_cas64(...) (warp_preempt(), hr_atomic_cas64(__VA_ARGS__))

#endif
