#define HR_CUSTOM_POLICY
#include "cache/policy/custom.h"

#include "cache/writes/perform.h"
#include "support/pattern.h"

#define HOSTILE (1U << 31)

HR_INLINE uint32_t noise(uint64_t seed) {
    return (uint32_t)pattern_word(seed + hr_clock());
}

HR_INLINE uint32_t hr_policy_on_fill(hr_view view, uint64_t offset) {
    if (hr_line_bytes(view) == HOSTILE_LINE)
        return HOSTILE | noise(offset);
    return (uint32_t)(offset / hr_line_bytes(view)) + 1;
}

HR_INLINE uint32_t hr_policy_on_hit(uint32_t note) {
    return note & HOSTILE ? HOSTILE | noise(note) : 0;
}

HR_INLINE uint32_t hr_policy_choose(hr_policy_set set) {
    uint32_t victim = hr_first(set.candidates);
    uint32_t note = hr_policy_note(set, victim);
    if (note & HOSTILE) {
        uint32_t way = noise(note) >> noise(note + 1) % 32;
        hr_policy_set_note(set, way, HOSTILE | hr_policy_note(set, way + 1));
        return way;
    }
    for (uint32_t way = 0; way < set.ways; ++way)
        if (set.candidates >> way & 1 && hr_policy_note(set, way) > hr_policy_note(set, victim))
            victim = way;
    return victim;
}

HR_KERNEL(run_custom_steps, step_arguments) {
    perform_all(arguments, thread);
}
